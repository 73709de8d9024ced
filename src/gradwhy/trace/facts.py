"""Graphs, and the variables and writes that concern them. None keeps a tensor or a graph alive."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gradwhy.trace.calls import Call
from gradwhy.trace.frozen import Frozen
from gradwhy.trace.leaves import Leaf, Pass
from gradwhy.trace.places import Frame, Site


class Overwritten(Frozen):
    """A saved tensor whose values have changed."""

    shape: tuple[int, ...]
    version: int
    expected: int
    is_result: bool = False
    storage: range | None = None  # its addresses, where torch reveals them
    leaf: Leaf | None = None
    silently: bool = False


@dataclass(eq=False, repr=False, slots=True)
class Node:
    kind: str
    sequence: int
    inputs: list[Node | None] = field(default_factory=list)  # None: an operand without a graph
    leaf: Leaf | None = None
    site: Site | None = None
    recalled: bool = False  # `site` comes from a matching step, not from this one
    guessed: bool = False  # and that step matched only in part
    tick: int = -1  # the last event before it was made
    step: int | None = None
    entered_by: Pass | None = None
    saves: bool = False
    length: int = 0  # of the axis along which a softmax or a whole recurrent layer ran
    shape: tuple[int, ...] | None = None  # of its result; read only after an error, where torch shows it
    is_custom: bool = False  # the program's own `Function`; set only where that has failed
    freed: bool = False
    overwritten: tuple[Overwritten, ...] = ()
    call: Call | None = None  # that made it, in a traced step
    number: int = -1  # autograd's own, in the thread that made it; only the recorder reads it

    @property
    def runs_a_pass(self) -> bool:
        """Whether it is a reentrant checkpoint, whose part of the graph exists only while it runs."""
        return self.kind.startswith("CheckpointFunction")


class Stop(NamedTuple):
    """A node that got a gradient, and handed none on to some of its inputs."""

    zero: frozenset[int]  # their positions
    absent: frozenset[int]  # those that got no tensor at all
    saved_zeros: bool  # something that it saved is zero throughout


class Flow(NamedTuple):
    fed: Collection[Node]  # a gradient other than zero came into these
    stops: Mapping[Node, Stop]

    def passes(self, node: Node, at: int) -> bool:
        """Whether a gradient other than zero went on to this input."""
        stop = self.stops.get(node)
        return node in self.fed and (stop is None or at not in stop.zero | stop.absent)


class Holder(Frozen):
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
    root: Frame | None = None  # where `expression` can be typed
    library: str | None = None  # the module whose own store it is; no name of the user's leads there
    may_be_overwritten: bool = False  # by its size and its version, where torch hides the address


class Offender(NamedTuple):
    """A tensor that an error is about."""

    node: Node | None
    leaf: Leaf | None
    shape: tuple[int, ...]
    requires_grad: bool = True
    address: int = 0
    position: int = 0  # among the inputs of a `grad()` call


class EmptyRead(NamedTuple):
    """A place that read the `.grad` of a computed tensor, which is always None."""

    site: Site
    node: Node
    step: int


class RetainedGraphs(NamedTuple):
    """The graphs that one variable keeps alive."""

    holders: tuple[Holder, ...]  # without their nodes
    made: Site | None  # the newest
    graphs: int  # its entries, or the terms of a running total
    ticks: int  # in how many stretches between passes and updates they were made
    nodes: int
    size: int  # in bytes, of the tensors that the graphs have saved
    entered: bool  # a pass was seen to go through one

    @property
    def variable(self) -> str:
        return self.holders[0].variable


class Write(NamedTuple):
    """An in-place method was called on a tensor."""

    site: Site
    operation: str
    address: int
    shape: tuple[int, ...]
    version: int  # before the write
    tick: int
    sequence: int


CutKind = Literal["detach", "discrete", "rebuild", "constant", "no_grad", "checkpoint", "grad"]


class Skipped(NamedTuple):
    """A parameter for whose gradient DistributedDataParallel is still waiting."""

    leaf: Leaf
    name: str
    route: tuple[tuple[str, str], ...]  # each module's class and attribute on the way to it


class Pile(NamedTuple):
    """The results of one site, through which no backward pass has gone."""

    results: int  # the most that were alive at once
    ticks: int  # how many passes and updates lay between them
