"""Leaves and optimizers, and the passes and updates that they take part in.

`Leaf` and `Optimizer` stand for live objects, so the recorder keeps them up to date. Others only read them.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import count
from typing import Literal, NamedTuple

from gradwhy.trace.places import Site

UNKNOWN_SIZE = -1  # in a shape that `check` gives
_serials = count()  # the order in which optimizers and leaves became known


@dataclass(eq=False, repr=False, slots=True)
class Optimizer:
    kind: str
    site: Site | None
    leaves: list[Leaf] = field(default_factory=list)
    name: str | None = None
    updates: int = 0
    last_update: Update | None = None
    is_torchs: bool = False  # one of `torch.optim`'s own
    serial: int = field(default_factory=_serials.__next__)


Purpose = Literal["change", "use", "clear", "log", "test"]  # of a read of `.grad`, the weightiest first
CallMode = Literal["with-grad", "without-grad", "frozen"]


class LayerCall(NamedTuple):
    """A traced call in a module that used a parameter."""

    site: Site
    tick: int


class Drought(NamedTuple):
    """A gradient that had been other than zero has been zero in every pass since some step."""

    last_slope: int  # the last step in which it was seen to be more
    since: int  # the step from which all passes were read
    passes: int

    @property
    def is_exact(self) -> bool:
        return self.since <= self.last_slope + 1


@dataclass(eq=False, repr=False, slots=True)
class Leaf:
    """A tensor that gradients end in: a parameter, or an input that requires one."""

    shape: tuple[int, ...]
    is_parameter: bool
    site: Site | None = None
    name: str | None = None
    network: str | None = None  # the variable that holds the outermost module around it
    in_module: bool = False
    is_buffer: bool = False
    in_eval_mode: bool = False
    loaded: bool = False  # its values were copied or loaded from elsewhere
    optimizers: list[Optimizer] = field(default_factory=list)
    got_gradient: bool = False
    idle_updates: int = 0  # updates that found it trainable, and without a gradient so far
    last_write: Update | None = None  # by the program itself, not by an optimizer
    silent_update: Update | None = None  # the last update that autograd's version check missed
    serial: int = field(default_factory=_serials.__next__)
    made_after: int = 0  # the tick before a parameter was made
    gradient_reads: dict[Site, Purpose] = field(default_factory=dict)  # in windows
    cleared: tuple[Site, int] | None = None  # where its gradient last was, in a window, and after which tick
    position: tuple[int, ...] = ()  # in the order of the program's variables, and of the modules in them
    shared_at: Site | None = None  # where the user's code last set its `.data`
    moved_at: Site | None = None  # where any code did, during the training
    clipped_at: Site | None = None  # where its gradient last was, in a window
    frozen_at: Site | None = None  # what last could have frozen it
    times_frozen: int = 0  # there
    was_frozen: bool = False  # at a write to its flag; so if it gets gradients now, the program has unfrozen it
    calls: dict[CallMode, LayerCall] = field(default_factory=dict)  # the latest of each kind
    began_infinite: bool = False  # in places, before any update, as a bound or a mask may
    is_gathered: bool = False  # by FSDP2, anew for a pass
    is_flattened: bool = False  # by the first FSDP
    has_slope: bool = False  # it has had a gradient other than zero, or one that could not be read
    zero_passes: int = 0  # that were seen to leave it only zeros
    drought: Drought | None = None  # kept for a few weights of each backward call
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
    def may_be_a_number(self) -> bool:
        return self.shape in ((), (1,), (UNKNOWN_SIZE,))

    @property
    def is_weight(self) -> bool:
        """Whether it is there to be learnt, and not an input that requires a gradient."""
        return self.is_parameter or bool(self.optimizers) or self.last_write is not None


class Pass(NamedTuple):
    """One call of `backward()` or `autograd.grad()`."""

    tick: int
    step: int
    number: int
    site: Site
    thread: int
    sequence: int
    root_sequence: int  # of the loss's own node, where there is one loss
    retains: bool
    creates_graph: bool
    accumulates: bool  # False for `autograd.grad()`
    in_closure: bool
    cleared_by: Optimizer | None  # whose `zero_grad()` came last before it
    times: int = 1  # how many like it it stands for; `check` follows only a few rounds of a loop


class Update(NamedTuple):
    """One `optimizer.step()`, or without an optimizer the first of the program's own writes to parameters."""

    tick: int
    step: int
    site: Site
    thread: int
    sequence: int
    optimizer: Optimizer | None
    # An optimizer's are known only in a window. The program's own follow as `Rewritten`; `History` has them all.
    leaves: frozenset[Leaf]
    times: int = 1  # as for a pass
