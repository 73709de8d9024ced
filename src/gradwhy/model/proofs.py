"""What the interpreter of `check` has shown to happen on the path that it followed. The rules make evidence of it."""

from __future__ import annotations

import ast
from typing import Literal, NamedTuple

from gradwhy.trace.facts import Holder
from gradwhy.trace.frozen import Frozen


class Point(NamedTuple):
    """A place in the source, with the call that led there."""

    path: str
    node: ast.AST
    caller: Point | None


class EntryPoint(NamedTuple):
    """A function of the user's, by names that outlast an edit."""

    path: str
    owner: str  # its class, if it has one
    name: str


class Keeper(NamedTuple):
    """An assignment, or a filling of a container, that keeps a tensor with its graph."""

    at: Point
    variable: str  # as it is written there
    holder: Holder  # as the code that fails can name it
    entries: tuple[Holder, ...]  # one for each kind of tensor with a graph in its variable
    fills: bool


class Proof(Frozen):
    pass


class SavedOverwritten(Proof):
    write: Point
    saver: Point
    now: Point
    is_result: bool
    weight: str | None  # its name
    layers: tuple[Point | None, Point] | None  # where the saver and the writer are made, inside a container


class WriteRefused(Proof):
    write: Point
    target: Literal["a leaf", "a view of a leaf", "a protected view", "out"]


class GradientsOff(Proof):
    """The backward call itself runs with gradients off, or with every weight frozen."""

    now: Point
    switch: Point
    is_frozen: bool = False


class NotALeaf(Proof):
    use: Literal["none-used", "optimized", "deep-copied", "flag-set"]
    used: Point
    made: Point
    variable: str | None
    carrier: Keeper | None
    has_weights: bool


class InferenceUsed(Proof):
    used: Point
    is_saved: bool
    made: Point
    mode: Point
    carrier: Keeper | None


class LossUnreduced(Proof):
    now: Point
    made: Point | None
    is_a_term: bool
    of_inputs: bool


class Exported(Proof):
    conversion: Point
    made: Point
    carrier: Keeper | None
    is_spent: bool  # a pass has gone through its graph


class RetainUnused(Proof):
    now: Point
    calls: tuple[Point, ...]  # of all passes


class GraphsKept(Proof):
    carrier: Keeper
    made: Point | None  # where no pass goes through them
    backward: Point | None


class NoSlope(Proof):
    now: Point
    made: Point
    operation: str
    weights: tuple[str | None, ...]  # their names


class StateCutShort(Proof):
    now: Point
    cuts: tuple[Point, ...]
    used: Point
    time_steps: int | None
    weights: tuple[str | None, ...]  # their names


class RateZero(Proof):
    update: Point
    optimizer: Point
    scheduler: Point | None  # that starts it at 0, and is never advanced
    weights: tuple[str | None, ...]  # their names


class PassReached(NamedTuple):
    """How well one backward call was followed."""

    call: Point
    loop: Point | None  # the training loop around it
    is_known: bool  # its loss has a sure path to weights that are known
    gap: Point | None  # a call on the way to the loss that could not be read
    has_escaped: bool = False  # rather, that call has been given the weights
    is_a_making: bool = False  # rather, it made weights that went to code which cannot be read
