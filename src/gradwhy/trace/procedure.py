"""Events around the update: clipping, new optimizers, copies of weights, checkpoints, and the other ranks."""

from __future__ import annotations

from typing import Literal, NamedTuple

from gradwhy.trace.frozen import Frozen
from gradwhy.trace.leaves import Leaf, Optimizer, Update
from gradwhy.trace.places import Site


class Clipped(NamedTuple):
    """A call has clipped this leaf's gradient, or would have. `leaf` is None if it got no parameters."""

    leaf: Leaf | None
    site: Site
    limit: float | None
    by_norm: bool
    has_gradient: bool
    tick: int


class Unscaled(NamedTuple):
    """A `GradScaler` is about to take its factor out of this leaf's gradient."""

    leaf: Leaf
    scale: float


class Replaced(Frozen):
    """One line has again made an optimizer for the same weights, which go on from where the last one left them."""

    optimizer: Optimizer
    update: Site
    step: int
    count: int  # of such optimizers in a row
    longest: int  # the most updates that one of the earlier ones made
    state: tuple[str, ...]  # what the last one kept for each weight


class Orphaned(Frozen):
    """A scheduler has changed the rate of an optimizer whose weights another one has taken over."""

    made: Site
    advanced: Site
    old: Optimizer
    new: Optimizer
    step: int  # of the first update by the new one
    advances: int  # since then
    rates: tuple[float, float]  # of the old one, then and now
    used: float  # the rate of the new one, throughout


class Aliased(Frozen):
    """The program has used a tensor as a copy of a weight, though both are the same memory."""

    use: Literal["restore", "load", "save", "blend", "copy", "difference", "shallow", "rebound"]
    site: Site  # of that use
    step: int
    made: Site | None  # where the supposed copy was seen to be made
    made_in: int | None  # and in which step
    leaves: tuple[Leaf, ...]
    updates: int | None = None  # between the two
    is_same_object: bool = False  # there is only one parameter, under two names


class Unloaded(Frozen):
    """Weights were read from a checkpoint, and are not in the model that is then used."""

    reason: Literal["keys", "unapplied", "dropped", "wiped"]
    read: Site
    cause: Site
    arrived: int  # values
    total: int
    leaves: tuple[Leaf, ...]  # that lack them
    keys: tuple[str, str] | None = None  # one of the checkpoint's, and the model's own for that tensor
    is_sought: bool = True  # the program did something that only makes sense if it wants the weights
    entry: str | None = None  # under which the checkpoint has them
    backward: Site | None = None  # of the pass that followed


class Parted(Frozen):
    """Weights that were equal on all ranks have come to differ, and have not been equal again."""

    reason: Literal["bypassed", "frozen", "unsynced", "gradients", "writes", "rates", "outside", "unknown"]
    cause: Site
    update: Update
    leaves: tuple[Leaf, ...]
    ranks: tuple[int, int]  # two that differ
    equal_after: int  # updates, at the last comparison that found them equal
    differ_after: int
    compared_after: int  # at the last one
    gap: float  # the largest difference between two values then
    only_on: tuple[int, ...] = ()  # the ranks that ran the cause, if not all did
