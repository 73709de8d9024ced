"""The calls of torch in a traced step, linked by the tensors that they hand to one another.

Unlike autograd's graph, these links go on through `detach()`, `no_grad` and `argmax`. They keep no tensor alive.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from gradwhy.trace.leaves import Leaf
from gradwhy.trace.modes import LayerMode
from gradwhy.trace.places import Site


class Spread(NamedTuple):
    """What a few rows of a tensor showed."""

    low: float
    high: float
    normalised: frozenset[int]  # the axes along which they sum to 1; where none is above 0, their exponentials do


@dataclass(eq=False, repr=False, slots=True)
class Call:
    name: str  # of the function, the method or the attribute
    site: Site
    inputs: tuple[Value, ...]  # those whose values it reads
    tick: int  # the last pass or update before it
    number: int  # in the order of all calls
    grad_enabled: bool = True
    switch: Site | None = None  # where gradients were switched off, if that was seen
    autocast: bool = False
    in_function: bool = False  # in the `forward` of a custom `Function`, where gradients are always off
    takes_numbers: bool = False  # floats or arrays from Python, which may have been computed from a tensor
    constant: float | None = None  # its second argument, if that is a number
    axis: int | None = None  # of a softmax
    spreads: tuple[Spread | None, ...] = ()  # of a loss's input and its soft target, in the first calls of a site
    takes_logs: bool = False  # for the target of `kl_div`
    mode: LayerMode | None = None
    mean: float | None = None  # of its result, if that may be a term of a loss


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """A tensor between two writes, or the numbers that a call took out of one."""

    call: Call | None  # None: it was made before the trace began, or unseen
    shape: tuple[int, ...] | None  # None for numbers outside torch
    dtype: str = ""
    has_graph: bool = False
    leaf: Leaf | None = None  # for a parameter, or another tensor in which gradients end
    requires_grad: bool = False
    is_used: bool = False  # by a traced call
    address: int = 0  # of its values, if no traced call has made it

    @property
    def is_attached(self) -> bool:
        """Whether a gradient that gets to it goes anywhere."""
        return self.has_graph or (self.requires_grad and self.leaf is not None)

    @property
    def is_discrete(self) -> bool:
        return self.dtype.startswith(("int", "uint", "bool"))

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.call.inputs if self.call else ()


class Trace(NamedTuple):
    """The calls that led to a backward pass."""

    losses: tuple[Value, ...]
    results: tuple[Value, ...]  # the latest of each site in this step, whether the losses use it or not
    since: int  # the tick of the last pass of the step before
    calls: int = 0  # how many were traced since the last pass
    layers: tuple[Call, ...] = ()  # the first few of each site among those, that have a `mode`
    sweeps: int = 0  # the most times that one line has begun a `DataLoader` since the last pass or update
