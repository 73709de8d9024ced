"""What a rule may ask of the recorder: a `Need` before the run, and an `Inspect` during it. There is no other way."""

from __future__ import annotations

from collections.abc import Collection, Generator
from enum import Enum, auto
from typing import Any, Generic, NamedTuple, TypeVar

from gradwhy.model.events import Graph, History, Pass
from gradwhy.model.facts import Leaf, Optimizer, Pile
from gradwhy.model.frozen import Frozen
from gradwhy.model.places import Site


class Need(Enum):
    """Work that is done only if a selected rule asks for it. The ledger and the windows are always there."""

    LINES = auto()  # the user's line of each node
    WRITES = auto()  # `History.writes`
    CUTS = auto()  # `History.cuts`
    GRADIENTS = auto()  # `Cleared` and `Read` events, and from them `Analyses.outcomes` and `uses`
    LIFETIMES = auto()  # the answers to `ListLivePasses` and `CountPiles`, and a window when a loss stays alive
    CROSSINGS = auto()  # `Analyses.crossings` where nothing crashes
    IDLE_PARAMETERS = auto()  # `Analyses.idle`


Answer = TypeVar("Answer")


class Inspect(Generic[Answer]):
    """A request to the recorder. A rule yields it, or takes its answer with `answer = yield from request`."""

    def __iter__(self) -> Asking[Answer]:
        answer: Answer = yield self
        return answer


Asking = Generator[Inspect[Any], Any, Answer]  # the type of a function that may make requests, by its result


class ReadHistory(Inspect[History]):
    """A copy of the ledger. It is costly, so ask once there is a suspicion."""


class ListOptimizers(Inspect[list[Optimizer]]):
    pass


class FindHolders(Inspect[Graph]):
    """The present `Graph` event with the names that hold tensors, and lines for all nodes. It searches the heap."""


class ListLivePasses(Inspect[list[Pass]], Frozen):
    """The inspected passes of whose graph some part still exists."""

    own_step: bool = False  # only a part that the pass's own step made counts


class Piles(NamedTuple):
    by_site: dict[Site, Pile]
    entered: list[Site]  # the sites through whose results a pass did go


class CountPiles(Inspect[Piles]):
    pass


class NameLeaves(Inspect[None], Frozen):
    """Fill in the names of these leaves while the program still has them."""

    leaves: Collection[Leaf]


class WatchCalls(Inspect[None], Frozen):
    """For a step, note where the modules of these leaves run without gradients."""

    leaves: Collection[Leaf]


class WatchReads(Inspect[None], Frozen):
    """Report reads of `.grad` between windows too, or stop doing so."""

    wanted: bool


class CheckForZeros(Inspect[None]):
    """Until the window closes, read gradients that seem to be left over, and take zeros for cleared."""


class KeepInspecting(Inspect[None]):
    """More steps would settle a suspicion. It holds until the next `Graph`, and up to a limit."""
