"""What is recorded for the selected rules, and what they may read of it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import IntEnum, auto
from typing import NamedTuple, Protocol

from gradwhy.trace.calls import Trace
from gradwhy.trace.events import Graph, History
from gradwhy.trace.facts import EmptyRead, Node, Pile, RetainedGraphs
from gradwhy.trace.leaves import Leaf, Optimizer, Pass
from gradwhy.trace.modes import Switch
from gradwhy.trace.places import Site
from gradwhy.trace.stalls import Stall


class Need(IntEnum):
    """Work that is done only if a selected rule asks for it. The ledger and the windows are always there."""

    LINES = auto()  # the user's line of each node
    WRITES = auto()  # `History.writes`
    CALLS = auto()  # `Graph.trace` and `Node.call`
    EVERY_CALL = auto()  # the same for each round of an inner loop, of which `check` follows only a few
    GRADIENTS = auto()  # `Cleared` and `Read` events, and from them `Queries.outcomes` and `uses`
    LIFETIMES = auto()  # `live_passes` and `piles`, and a window when a loss stays alive
    CROSSINGS = auto()  # `Queries.crossings` where nothing crashes
    IDLE_PARAMETERS = auto()  # `Queries.idle`
    FINITE = auto()  # `NotFinite` events, and crashes of the kind "non-finite"
    SLOPES = auto()  # `Graph.flow` for the first pass of each call
    STALLS = auto()  # `stalls` and `coarse_weights`
    SHAPES = auto()  # the true ones of traced values, which `check` lacks
    LOSS_INPUTS = auto()  # `Call.spreads` and `Call.axis`
    MODES = auto()  # `Call.mode` and `Trace.layers`, and a window for each new way to evaluate
    CLIPS = auto()  # `Queries.missed_clips`
    SUCCESSIONS = auto()  # `Replaced` and `Orphaned` events
    COPIES = auto()  # `Aliased` events
    CHECKPOINTS = auto()  # `Unloaded` events
    REPLICAS = auto()  # `Parted` events
    SAMPLES = auto()  # `Mixed` events
    FUTURE = auto()  # `Leaked` events
    DERIVATIVES = auto()  # `Misderived` events
    MATRICES = auto()  # the `dependence` of those two, for a page
    SIZES = auto()  # `Call.mean`, `Effect.move` and `Effect.dead`, for a map whose program may be slowed


PROBES = frozenset({Need.SAMPLES, Need.FUTURE, Need.DERIVATIVES})


class Piles(NamedTuple):
    by_site: dict[Site, Pile]
    entered: list[Site]  # the sites through whose results a pass did go
    retained_graphs: Sequence[RetainedGraphs] = ()  # as they were while such results piled up


class Recording(Protocol):
    """What is too costly to put into every event. Asking changes nothing that is recorded."""

    def history(self) -> History:
        """A copy of the ledger."""

    def optimizers(self) -> list[Optimizer]: ...

    def find_names(self, leaves: Collection[Leaf]) -> None:
        """Fill in the names of these leaves, while the program still has them. It searches the heap."""

    def with_holders(self) -> Graph:
        """The present `Graph` event with the names that hold tensors, and lines for all nodes. It searches the heap."""

    def retained_graphs(self) -> list[RetainedGraphs]:
        """The graphs that the program's variables hold, the heaviest first. It searches the heap."""

    def saved_bytes(self, nodes: Collection[Node]) -> int:
        """What these nodes of the present `Graph` have saved, without the weights."""

    def live_passes(self, own_step: bool = False) -> list[Pass]:
        """The inspected passes of whose graph a part still exists; with `own_step`, a part that their step made."""

    def piles(self) -> Piles: ...

    def empty_reads(self) -> list[EmptyRead]:
        """The places that were seen, in windows, to read the `.grad` of a computed tensor."""

    def last_calls(self) -> Trace:
        """Those that were traced since the last pass. It has no losses."""

    def switch_of_recurrent_layers(self) -> Switch | None:
        """The last `eval()` that holds for a recurrent layer."""

    def gradient_norms(self, leaves: Collection[Leaf]) -> dict[Leaf, float]:
        """Of those that have a gradient which can be read now. It reads them."""

    def coarse_weights(self) -> list[Stall]:
        """For each optimizer, its 16-bit matrices with dense gradients, if its rate has stayed below their spacing."""

    def stalls(self) -> list[Stall]:
        """The weights that their optimizers have left unchanged until now. It reads them, if there are any."""
