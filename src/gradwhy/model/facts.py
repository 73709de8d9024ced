"""What the recorder observed. No fact holds a tensor or a graph alive.

Time is counted three ways. A *tick* numbers every backward pass and update. A *step* is one round of the
training loop. A *sequence number* is autograd's own per-thread count of the nodes it has made.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Protocol

from gradwhy.model.places import Frame, Site


@dataclass(eq=False, slots=True)
class Optimizer:
    kind: str
    site: Site | None
    leaves: list[Leaf] = field(default_factory=list)
    name: str | None = None
    updates: int = 0
    last_update: Update | None = None


@dataclass(eq=False, slots=True)
class Leaf:
    """A tensor that gradients end in: a parameter, or an input that requires one."""

    shape: tuple[int, ...]
    is_parameter: bool
    site: Site | None = None
    name: str | None = None
    network: str | None = None  # the variable that holds the outermost module around it
    in_module: bool = False
    in_eval_mode: bool = False
    loaded: bool = False  # its values were copied or loaded from elsewhere
    optimizers: list[Optimizer] = field(default_factory=list)
    got_gradient: bool = False
    idle_updates: int = 0  # updates that found it trainable, and without a gradient so far
    last_write: Update | None = None  # by the program itself, not by an optimizer
    silent_update: Update | None = None  # the last update that autograd's version check missed
    called_without_grad: Site | None = None

    @property
    def stepped(self) -> bool:
        return any(optimizer.updates for optimizer in self.optimizers)


@dataclass(eq=False, slots=True)
class Pass:
    """One call of `backward()` or `autograd.grad()`."""

    tick: int
    step: int
    number: int
    site: Site
    thread: int
    sequence: int
    retains: bool
    creates_graph: bool
    accumulates: bool  # False for `autograd.grad()`
    in_closure: bool = False
    cleared_by: Optimizer | None = None  # whose `zero_grad()` came last before it
    end_sequence: int = 0  # `create_graph=True` makes nodes during the pass
    root_sequence: int = -1
    inspected: bool = False
    size: int = 0
    leaves: frozenset[Leaf] = frozenset()
    reentered: bool = False  # a later pass needed what this one retained


@dataclass(eq=False, slots=True)
class Update:
    """One `optimizer.step()`, or a run of writes to parameters by the program itself."""

    tick: int
    step: int
    site: Site
    thread: int
    sequence: int
    end_sequence: int
    optimizer: Optimizer | None
    leaves: set[Leaf] = field(default_factory=set)  # for an optimizer, known only in inspected steps


@dataclass(frozen=True, slots=True)
class Cleared:
    leaves: frozenset[Leaf]
    site: Site | None
    certain: bool = True  # False: the gradients were changed in a way that could not be followed


@dataclass(frozen=True, slots=True)
class Read:
    """The program looked at a `.grad`; `leaf` is None for a gradient inside the graph."""

    leaf: Leaf | None
    site: Site
    by_hook: bool = False  # it asked to be shown the gradients to come


@dataclass(eq=False, slots=True)
class Write:
    """An in-place method was called on a tensor."""

    site: Site
    operation: str
    address: int
    shape: tuple[int, ...]
    version: int  # before the write
    tick: int
    sequence: int


@dataclass(eq=False, slots=True)
class Cut:
    """A value was taken out of a graph: `detach()`, `item()`, a comparison, `grad()`."""

    site: Site
    operation: str
    address: int = 0
    leaves: frozenset[Leaf] = frozenset()  # what the graph led to
    spent: bool = False  # a backward pass had already gone through it
    made_at: Site | None = None
    times: int = 0


@dataclass(frozen=True, slots=True)
class Overwritten:
    """A saved tensor whose values have changed."""

    shape: tuple[int, ...]
    version: int
    expected: int
    is_result: bool = False
    storage: range | None = None  # its addresses, where torch reveals them
    leaf: Leaf | None = None
    silently: bool = False


@dataclass(eq=False, slots=True)
class Node:
    kind: str
    sequence: int
    inputs: list[Node | None] = field(default_factory=list)  # None: an operand without a graph
    leaf: Leaf | None = None
    site: Site | None = None
    recalled: bool = False  # `site` comes from a matching step, not from this one
    tick: int = -1  # the last event before it was made
    step: int | None = None
    entered_by: Pass | None = None
    saves: bool = False
    freed: bool = False
    overwritten: tuple[Overwritten, ...] = ()


@dataclass(frozen=True, slots=True)
class Holder:
    """A name by which the program can reach a tensor."""

    expression: str  # `self.replay[17].action`
    variable: str  # the part that is assigned or filled: `self.replay`
    name: str  # its last identifier: `replay`
    kind: Literal["local", "attribute", "closure"]
    scope: Frame | None  # where a local lives
    owner: str | None  # the class whose attribute it is
    container: str | None  # "list", "dict", "bounded" (a deque with a limit), or None
    structure: str  # what `variable` holds: "tensor", "tuple", "list", "dict", "nested" or "object"
    node: Node | None
    address: int
    layout: tuple[str, ...] = ()  # the containers around the tensor, outermost first, and "mixed" if not only tensors


@dataclass(eq=False)
class Graph:
    """The graph of one backward pass. `nodes` are those that the pass runs, newest first."""

    backward: Pass
    roots: list[Node]
    nodes: list[Node]
    scalar: bool = True  # the roots are single numbers, as a loss is
    holders: list[Holder] = field(default_factory=list)


@dataclass
class History:
    """The recent past, as far as the bounded ledger reaches."""

    events: list[Pass | Update]
    writes: list[Write]
    cuts: list[Cut]
    last_run: dict[Site, int]  # the last tick after which each site made a node
    optimizers: list[Optimizer]

    def passes(self, after: int = -1) -> list[Pass]:
        return [event for event in self.events if isinstance(event, Pass) and event.tick > after]

    def updates(self, after: int = -1) -> list[Update]:
        return [event for event in self.events if isinstance(event, Update) and event.tick > after]


CrashKind = Literal["freed", "overwritten", "no-graph", "unused-input", "illegal-write", "unreduced", "marked-twice"]


@dataclass(frozen=True)
class Skipped:
    """A parameter for whose gradient DistributedDataParallel is still waiting."""

    leaf: Leaf
    name: str
    route: tuple[tuple[str, str], ...]  # each module's class and attribute on the way to it


@dataclass
class Crash:
    kind: CrashKind
    message: str
    site: Site
    step: int
    history: History
    graph: Graph | None = None
    overwritten: Overwritten | None = None  # as PyTorch's message describes it
    grad_enabled: bool = True
    all_frozen: bool = False
    tapped: bool = False  # the whole step was inspected
    skipped: list[Skipped] = field(default_factory=list)


@dataclass(frozen=True)
class Gap:
    """Inspection pauses here: what happens to gradients next is unknown."""


@dataclass(frozen=True, slots=True)
class Pile:
    results: int  # the most that were alive at once
    ticks: int  # how many passes and updates lay between them


Event = Graph | Update | Cleared | Read | Gap


class Probe(Protocol):
    """The costly questions that a rule may put to the recorder, once it suspects a fault."""

    def history(self) -> History: ...

    def optimizers(self) -> list[Optimizer]: ...

    def with_holders(self, graph: Graph) -> Graph:
        """The graph of the pass that has just run, with lines for its nodes and the names that hold them."""

    def alive(self) -> list[Pass]:
        """The inspected passes of whose graph some part still exists."""

    def held(self) -> list[Pass]:
        """The inspected passes whose own step's graph still exists."""

    def piles(self) -> dict[Site, Pile]:
        """For each site that no backward pass went through, how its results have piled up."""

    def entered_sites(self) -> list[Site]: ...

    def describe(self, leaves: Iterable[Leaf]) -> None:
        """Fill in the names of these leaves while the program still has them."""

    def watch_calls(self, leaves: Iterable[Leaf]) -> None:
        """For a step, note where the modules of these leaves run without gradients."""

    def watch_reads(self, wanted: bool) -> None:
        """Report reads of `.grad` between inspected steps too."""

    def confirm_leftovers(self) -> None:
        """Look at the values of gradients that seem to be left over, since they may be zero."""
