"""Weights that an optimizer does not change."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import Literal, NamedTuple

from gradwhy.trace.frozen import Frozen
from gradwhy.trace.leaves import Leaf, Optimizer, Update
from gradwhy.trace.places import Site

Reason = Literal["rate", "rounding"]  # the rates are all 0, or next to it; or they are not


class Scheduler(NamedTuple):
    site: Site  # where it was made
    steps: int | None  # how often it has been advanced; None if the program has dropped it


class Stall(Frozen):
    """These weights had real gradients, and were the same after many more updates."""

    optimizer: Optimizer
    reason: Reason
    since: Update
    updates: int  # after that one
    spacings: Mapping[Leaf, float]  # the weights, each with the distance between neighbouring values of its type
    fed: int  # how many of the optimizer's weights had a gradient
    rate: float  # the highest of its groups', when last read
    peak: float
    first_rate: float  # from which a scheduler starts; 0 without one
    scheduler: Scheduler | None
    loaded_at: Site | None = None  # the `load_state_dict` that brought a rate of 0
    steps: Mapping[Leaf, float] = field(default_factory=dict)  # the rate times the size of each one's gradient
