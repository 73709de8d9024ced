"""What the recorder measures for the gradient map and the judge. It reads values, which the other events never do."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from gradwhy.trace.calls import Value
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Flow, Node
from gradwhy.trace.leaves import Leaf, Update
from gradwhy.trace.places import Frame, Site

Norm = float | None  # None: there is a path, but the size of its gradient was not measured
Edge = tuple[Node | None, int]  # a node and the position of one of its inputs, or None and that of a root
Result = tuple[int, int] | Leaf  # a tensor with a graph: its node's number and which of its outputs, or a leaf
Variable = tuple[str, ...]  # a name, and the attributes after it


class Mention(NamedTuple):
    """A tensor or a number that a summing statement could see, when it ran."""

    variable: str  # `fit`, `out.loss`, or the container
    key: str | int | None  # its place in that container
    result: Result | None  # None: it has no graph
    value: Value | None = None  # if the trace has it
    is_zero: bool = False  # known only of those without a graph


class LossDetails(Protocol):
    """What a copied graph does not tell. It is valid only until the pass runs."""

    is_scaled: bool  # by a `GradScaler`

    @property
    def runs_own_code(self) -> bool:
        """Whether the program has a `Function` in the graph, or a hook on one of its leaves."""

    def mentions(self, node: Node | None) -> Sequence[Mention]:
        """What the statement that made a node could see; with None, the backward call's."""

    def result_at(self, edge: Edge) -> Result: ...

    def reduces(self, node: Node) -> bool:
        """Whether a `sum` or a `mean` had more than one value."""


class Share(NamedTuple):
    """A part of a loss, whose gradients an extra pass is to measure."""

    edges: frozenset[Edge]
    leaves: Collection[Leaf]


class Plan(NamedTuple):
    edges: Collection[Edge]  # of all terms; each path from the loss to a leaf takes exactly one
    shares: Sequence[Share]
    finds_stops: bool  # whether to follow the gradient through every node


class Measured(NamedTuple):
    """A backward pass has run. Norms are without a `GradScaler`'s factor."""

    graph: Graph
    norms: Mapping[Leaf, Norm]  # of the whole loss, for each leaf that got a gradient
    repeated: Collection[Leaf]  # these got several, and have the sum of their norms
    shares: Sequence[Mapping[Leaf, Norm]]  # for the plan's, as far as they could be measured
    nested: Mapping[Node, Sequence[Node]]  # the graphs that nodes ran themselves, as reentrant checkpoints do
    nested_calls: Collection[Site]
    left_out: Collection[Leaf]  # in the graph, but not among the call's `inputs`
    flow: Flow | None
    scaled: bool


class Effect(NamedTuple):
    """What one update found and did, for one parameter."""

    gradient: Norm  # 0 where there was none
    cleared: tuple[Site, int] | None  # what had last cleared it, and after which tick
    rate: float | None
    is_scheduled: bool  # its rate began as another
    changed: bool
    too_coarse: bool  # it did not change, and neighbouring values of its type lie further apart than a plain step
    move: tuple[float, float] | None = None  # the norm of its change, and its own before that
    dead: tuple[int, int] | None = None  # its units that have had no gradient of late, and all its units


class Stepped(NamedTuple):
    update: Update
    previous_tick: int  # of the same optimizer's step before it, measured or not
    effects: Mapping[Leaf, Effect]


class PassListener(Protocol):
    def plan(self, graph: Graph, details: LossDetails) -> Plan | None:
        """What to measure of a pass that is about to run; None for nothing."""

    def measured(self, event: Measured) -> None: ...


class MapListener(PassListener, Protocol):
    in_trial: bool  # the program may be disturbed

    @property
    def summed_at(self) -> Callable[[Frame], Sequence[Variable]]:
        """The variables that may hold the summands of an expression; none if it is no sum."""

    @property
    def handed_to(self) -> Callable[[Frame], Sequence[Variable]]:
        """The variables in a backward call."""

    def stepped(self, event: Stepped) -> None: ...
