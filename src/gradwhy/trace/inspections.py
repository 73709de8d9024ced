"""What a rule may ask of the recorder: a `Need` before the run, and an `Inspect` during it. There is no other way."""

from __future__ import annotations

from collections.abc import Collection, Generator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, Generic, NamedTuple, TypeVar

from gradwhy.trace.events import Graph, History, Pass
from gradwhy.trace.facts import Cut, EmptyRead, Leaf, Node, Optimizer, Pile, RetainedGraphs
from gradwhy.trace.frozen import Frozen
from gradwhy.trace.places import Site
from gradwhy.trace.stalls import Stall


class Need(Enum):
    """Work that is done only if a selected rule asks for it. The ledger and the windows are always there."""

    LINES = auto()  # the user's line of each node
    WRITES = auto()  # `History.writes`
    CUTS = auto()  # `History.cuts`
    GRADIENTS = auto()  # `Cleared` and `Read` events, and from them `Analyses.outcomes` and `uses`
    LIFETIMES = auto()  # the answers to `ListLivePasses` and `CountPiles`, and a window when a loss stays alive
    CROSSINGS = auto()  # `Analyses.crossings` where nothing crashes
    IDLE_PARAMETERS = auto()  # `Analyses.idle`
    FINITE = auto()  # `NotFinite` events, and crashes of the kind "non-finite"
    SLOPES = auto()  # `Graph.flow` for the first pass of each call
    STALLS = auto()  # the answer to `ListStalls`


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
    retained_graphs: Sequence[RetainedGraphs] = ()  # as they were while such results piled up


class CountPiles(Inspect[Piles]):
    pass


class TakeCensus(Inspect[list[RetainedGraphs]]):
    """The graphs that the program's variables hold, the heaviest first. It searches the heap."""


class Weigh(Inspect[int], Frozen):
    """The bytes that these nodes of the present `Graph` have saved, without the weights."""

    nodes: Collection[Node]


class ListResults(Inspect[Mapping[Site, list[int]]]):
    """The numbers of the nodes that each site made before the present `Graph`, whether its loss used them or not."""


class ListRepeatedCuts(Inspect[list[Cut]]):
    """The detaches that ran several times in the forward pass of the present `Graph`."""


class ListEmptyReads(Inspect[list[EmptyRead]]):
    """The places that were seen, in windows, to read the `.grad` of a computed tensor."""


class ListStalls(Inspect[list[Stall]]):
    """The weights that their optimizers have left unchanged until now. It reads them, if there are any."""


class FollowGradients(Inspect[None], Frozen):
    """Give the inspected passes of these calls, and of no others that are known, a `Graph.flow`."""

    calls: Collection[Site]


class WatchForSlopes(Inspect[None], Frozen):
    """Read the gradients of these leaves between windows too, until each has had one other than zero."""

    leaves: Collection[Leaf]
    waits: bool = False  # for an accelerator too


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
