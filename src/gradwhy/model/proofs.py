"""What the interpreter of `check` has shown to happen on the path that it followed. The rules make evidence of it."""

from __future__ import annotations

import ast
from typing import Literal, NamedTuple

from gradwhy.model.evidence import Role
from gradwhy.trace.facts import CutKind, Holder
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
    siblings: tuple[str, ...]  # the same attribute of other objects of its class, where that has a graph too


class NamedWeight(NamedTuple):
    name: str | None
    made: Point
    is_parameter: bool
    is_trained: bool  # an optimizer holds it, or the program writes it


class Severance(NamedTuple):
    at: Point
    kind: CutKind
    weights: tuple[NamedWeight, ...]  # that its graph led to


class Proof(Frozen):
    pass


class OldGraphEntered(Proof):
    """A pass reaches into a graph that is older than it should be."""

    kind: Literal["carried", "summed", "made-once", "shared", "updated"]
    now: Point
    earlier: Point | None  # the pass that went through it before
    retained: bool
    updates: tuple[Point, ...]  # between the two passes
    update: Point | None  # that changed its weights
    made: Point
    begun: Point  # where weights last entered it
    saver: Point
    user: Point | None
    carrier: Keeper | None
    added_at: Point | None  # where each round adds to it
    weights: tuple[NamedWeight, ...]  # under it, or else those that the update changed
    role: Role
    role_in_the_first: Role = Role()
    grows: bool = False
    by_optimizer: bool = True
    silent: bool = False  # PyTorch would not notice the update
    same_loss: bool = False
    both_accumulate: bool = True
    is_recurrent: bool = False
    is_a_network_state: bool = False
    is_shuffled: bool = False
    is_stored_in_a_loop: bool = False


class SavedOverwritten(Proof):
    write: Point
    saver: Point
    now: Point
    is_result: bool
    weight: NamedWeight | None
    layers: tuple[Point | None, Point] | None  # where the saver and the writer are made, inside a container


class WriteRefused(Proof):
    write: Point
    target: Literal["a leaf", "a view of a leaf", "a protected view", "out"]


class LossCut(Proof):
    now: Point
    cut: Severance
    shown_by: Literal["no-graph", "unreached", "silence"]
    rivals: tuple[Severance, ...] = ()  # other cuts that are as likely to be the mistake


class TermCut(Proof):
    now: Point
    cut: Severance
    sum: Point
    position: int  # of the constant among the operands
    entry: Point | None  # under `no_grad`, the first operation on a result of the loss's graph


class GradientsOff(Proof):
    """The backward call itself runs with gradients off, or with every weight frozen."""

    now: Point
    switch: Point
    is_frozen: bool = False


class InputUnreached(Proof):
    now: Point
    reason: Literal["needs-none", "branches-off", "computed", "apart"]
    position: int
    count: int
    weights: tuple[NamedWeight, ...]
    made: Point | None
    output: Point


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


class GradientsMisused(Proof):
    kind: Literal["reused", "leaked", "cleared"]
    backward: Point
    update: Point
    other: Point  # the earlier update, the pass that leaks, or the clearing
    weights: tuple[NamedWeight, ...]
    optimizer: str | None
    by_hand: bool = False
    other_is_first: bool = True


class NeverUpdated(Proof):
    reason: Literal["never-stepped", "unregistered", "late", "left-out", "replaced", "remade"]
    now: Point  # a pass that gives them gradients
    weights: tuple[NamedWeight, ...]
    optimizer: Point | None
    optimizer_name: str | None


class NeverFed(Proof):
    weights: tuple[NamedWeight, ...]
    optimizer: Point
    optimizer_name: str | None
    cut: Severance | None = None
    replaced_by: tuple[NamedWeight, ...] = ()
    is_compared: bool = False  # a loss holds a trained result against what is cut off


class BranchWasted(Proof):
    now: Point
    weights: tuple[NamedWeight, ...]
    made: Point
    user: Point | None
    useful: tuple[Point, ...]  # the operations of the same pass that serve trained weights
    cleared: Point | None
    sign_of_intent: str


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
    weights: tuple[NamedWeight, ...]


class StateCutShort(Proof):
    now: Point
    cuts: tuple[Point, ...]
    used: Point
    time_steps: int | None
    weights: tuple[NamedWeight, ...]


class RateZero(Proof):
    update: Point
    optimizer: Point
    scheduler: Point | None  # that starts it at 0, and is never advanced
    weights: tuple[NamedWeight, ...]


class PassReached(NamedTuple):
    """How well one backward call was followed."""

    call: Point
    loop: Point | None  # the training loop around it
    is_known: bool  # its loss has a sure path to weights that are known
    gap: Point | None  # a call on the way to the loss that could not be read
    has_escaped: bool = False  # rather, that call has been given the weights
    is_a_making: bool = False  # rather, it made weights that went to code which cannot be read
