"""The mode in which dropout and batch norm ran, and the `eval()` that set it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site

LayerKind = Literal["dropout", "batch norm"]


@dataclass(eq=False, repr=False, slots=True)
class Switch:
    """A call of `eval()`."""

    site: Site
    step: int
    ends_training_mode: bool  # the module was not in eval mode already
    leaves: frozenset[Leaf] = frozenset()  # of that module, once a layer was seen to follow the switch


@dataclass(eq=False, repr=False, slots=True)
class LayerMode:
    """One call that drops values or normalises a batch."""

    kind: LayerKind
    layer: int  # the same for all calls by one module
    module: str  # its class
    is_on: bool  # it drops values, or takes its statistics from the batch
    rate: float  # the chance to be dropped, or the momentum
    # Why it is on in a model in eval mode: the call does not pass the mode on, the layer is no part of the model, or
    # the program has switched it on again.
    despite: Literal["argument", "unregistered", "request"] | None = None
    switch: Switch | None = None  # the last `eval()` that reached it, if that still holds
    in_loader: bool = False  # a `DataLoader` has begun since the last pass or update
    moved: float | None = None  # the largest change of a running mean, if gradients were off
