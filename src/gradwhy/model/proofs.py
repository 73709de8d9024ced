"""What the interpreter of `check` has shown to happen on the path that it followed. The rules put it into words."""

from __future__ import annotations

from typing import NamedTuple

from gradwhy.model.symbolic import Action, Kept, Op, Point, SymbolicCut


class KeptValue(NamedTuple):
    """A variable hands a graph from one round of a loop to the next."""

    now: Action
    spoiler: Action | None  # what freed that graph or changed its weights; None if it is retained, and grows
    kept: Kept
    user: Op | None
    added_at: Point | None  # where each round adds to it, if it is a term of the loss


class ValueMadeOnce(NamedTuple):
    """Every round of a loop uses a graph that was made before it."""

    now: Action
    spoiler: Action
    made: Point
    variable: str | None
    user: Op


class SharedForward(NamedTuple):
    now: Action
    spoiler: Action
    made: Point
    variable: str | None
    stepped: bool  # an update has changed its weights


class WeightsChanged(NamedTuple):
    now: Action
    spoiler: Action
    saver: Op
    user: Op | None


class SavedOverwritten(NamedTuple):
    now: Action
    write: Action
    saver: Op


class LeafWritten(NamedTuple):
    now: Action


class LossCut(NamedTuple):
    now: Action
    cut: SymbolicCut


class GradientsReused(NamedTuple):
    now: Action  # the update
    backward: Action


class LeafNotHeld(NamedTuple):
    now: Action  # a pass that gives it a gradient
    leaf: Op


class RetainUnused(NamedTuple):
    now: Action


class LossKept(NamedTuple):
    kept: Kept


Proof = (
    KeptValue
    | ValueMadeOnce
    | SharedForward
    | WeightsChanged
    | SavedOverwritten
    | LeafWritten
    | LossCut
    | GradientsReused
    | LeafNotHeld
    | RetainUnused
    | LossKept
)
