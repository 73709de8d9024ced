"""The things that events speak of. None holds a tensor or a graph alive.

`Leaf`, `Optimizer` and `Node` stand for live objects, so the recorder keeps them up to date. Others only read them.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Literal, NamedTuple

from gradwhy.trace.frozen import Frozen
from gradwhy.trace.places import Frame, Site

if TYPE_CHECKING:
    from gradwhy.trace.events import Pass, Update

_serials = count()  # the order in which optimizers and leaves became known


@dataclass(eq=False, repr=False, slots=True)
class Optimizer:
    kind: str
    site: Site | None
    leaves: list[Leaf] = field(default_factory=list)
    name: str | None = None
    updates: int = 0
    last_update: Update | None = None
    serial: int = field(default_factory=_serials.__next__)


CallMode = Literal["with-grad", "without-grad", "frozen"]


class LayerCall(NamedTuple):
    """The calls of a module between two events."""

    site: Site  # of the first
    tick: int
    time_steps: int  # of them all: one for a call, but for a whole sequence its length
    length: int  # of the first


@dataclass(eq=False, repr=False, slots=True)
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
    was_called: bool = False  # the layer that it belongs to has run; known only while it has no gradient
    serial: int = field(default_factory=_serials.__next__)
    made_after: int = 0  # the tick before a parameter was made
    gradient_reads: tuple[Site, ...] = ()  # in windows
    cleared: tuple[Site, int] | None = None  # where its gradient last was, in a window, and after which tick
    position: tuple[int, ...] = ()  # in the order of the program's variables, and of the modules in them
    frozen_at: Site | None = None  # what last could have frozen it
    times_frozen: int = 0  # there
    calls: dict[CallMode, LayerCall] = field(default_factory=dict)  # the latest of its module, for the gradient map
    began_infinite: bool = False  # in places, before any update, as a bound or a mask may
    is_gathered: bool = False  # by FSDP2, anew for a pass
    is_flattened: bool = False  # by the first FSDP
    has_slope: bool = False  # it has had a gradient other than zero, or one that could not be read
    zero_passes: int = 0  # that were seen to leave it only zeros
    decay: bool | None = None  # whether its optimizer has a weight decay for it; None if that does not say
    sloped_share: float = 1.0  # of its values, that were seen with a gradient other than zero; read where it decays
    # As last seen in a window:
    is_zero: bool = False  # all its values are; known only while it has no slope
    elements: int = 0
    precision: str = ""
    requires_grad: bool = False
    trainable: bool = False  # it has required a gradient at some time
    is_gone: bool = False
    rewrites: int = 0  # how often it was found written anew while it required no gradient
    is_finite: bool = True
    readable: bool = False  # its values could be compared
    changed: int = 0  # how many of them have changed
    sampled: bool = False  # and that is an estimate
    is_partial: bool = False  # this process has only a shard of them

    @property
    def stepped(self) -> bool:
        return any(optimizer.updates for optimizer in self.optimizers)

    @property
    def is_weight(self) -> bool:
        """Whether it is there to be learnt, and not an input that requires a gradient."""
        return self.is_parameter or bool(self.optimizers) or self.last_write is not None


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
    tick: int = -1  # the last event before it was made
    step: int | None = None
    entered_by: Pass | None = None
    saves: bool = False
    length: int = 0  # of the axis along which a softmax or a whole recurrent layer ran
    shape: tuple[int, ...] | None = None  # of its result; read only after an error, where torch shows it
    is_custom: bool = False  # the program's own `Function`; set only where that has failed
    freed: bool = False
    overwritten: tuple[Overwritten, ...] = ()
    number: int = -1  # autograd's own, in the thread that made it; only the recorder reads it

    @property
    def runs_a_pass(self) -> bool:
        """Whether it is a reentrant checkpoint, whose part of the graph exists only while it runs."""
        return self.kind.startswith("CheckpointFunction")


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


class Cut(NamedTuple):
    """A place that takes values out of a graph: `detach()`, `item()`, a comparison, `grad()`."""

    site: Site
    operation: str
    address: int = 0
    leaves: frozenset[Leaf] = frozenset()  # what the graph led to
    spent: bool = False  # a backward pass had already gone through it
    made_at: Site | None = None
    times: int = 0
    # The number of the next node, each time that it ran after new ones, in the last stretch between passes or updates:
    borders: tuple[int, ...] = ()
    made_by: tuple[tuple[Site | None, str], ...] = ()  # the tensor's node, and those of which it is a mere function


class Skipped(NamedTuple):
    """A parameter for whose gradient DistributedDataParallel is still waiting."""

    leaf: Leaf
    name: str
    route: tuple[tuple[str, str], ...]  # each module's class and attribute on the way to it


class Pile(NamedTuple):
    """The results of one site, through which no backward pass has gone."""

    results: int  # the most that were alive at once
    ticks: int  # how many passes and updates lay between them
