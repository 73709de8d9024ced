"""Symbolic autograd graphs, and the loops and actions that date them. Only what holds on the followed path is sure."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

from gradwhy.model.proofs import Point
from gradwhy.source.trees import unparse
from gradwhy.trace.facts import CutKind

if TYPE_CHECKING:
    from gradwhy.symbolic.values import Namespace, Object, Stepper, Tensor, Value

MURKY = 3  # in place of the number of an arm, for a test that only the interpreter cannot decide
LONG = 8  # rounds; fewer may be the parts of one step
Guards = frozenset[tuple[ast.AST, int]]  # the arms of undecided tests


class Loop:
    """One execution of a loop."""

    per_network = False  # its rounds are parts of one step
    over_data = is_shuffled = trains = False
    is_irregular = False  # a test on a counter lets some rounds do to graphs what others do not
    is_unfinished = False  # some kind of round was never followed

    def __init__(self, at: Point, total: int | None) -> None:
        self.at, self.total = at, total

    @property
    def is_long(self) -> bool:
        return not self.per_network and (self.total is None or self.total >= LONG)


class Round:
    is_running = True
    is_untypical = False  # it was the last to be followed, but the loop may end with a round of another kind
    wants_another = False
    makes_a_name = False  # its counter is spelled out, perhaps in a key or an attribute

    def __init__(self, loop: Loop, index: int, began: int) -> None:
        self.loop, self.index, self.began = loop, index, began


class Kept(NamedTuple):
    """An assignment, or a filling of a container."""

    at: Point
    time: int
    rounds: tuple[Round, ...]
    value: Value
    owner: Value  # the container that is filled
    holder: Value  # the object whose attribute is set

    @property
    def fills(self) -> bool:
        return self.owner is not None

    @property
    def variable(self) -> str:
        node = self.at.node
        while isinstance(node, ast.Subscript | ast.Starred):
            node = node.value
        return unparse(node)


class Cutting(NamedTuple):
    at: Point
    kind: CutKind
    source: Op
    time: int


class Action:
    """A backward pass, an update, a clearing of gradients or an in-place write."""

    retains = accumulates = is_silent = False
    layer: Point | None = None  # where the layer that writes is made, inside a container
    optimizer: Stepper | None = None
    target: Tensor | None = None

    def __init__(
        self,
        kind: Literal["pass", "update", "clearing", "write"],
        at: Point,
        time: int,
        rounds: tuple[Round, ...],
        guards: Guards,
        repeats: bool,
    ) -> None:
        self.kind, self.at, self.time, self.rounds, self.guards = kind, at, time, rounds, guards
        self.repeats = repeats  # none of its guards may hold in one round only

    def follows(self, earlier: Action) -> bool:
        """Whether one run can meet both. Two separate tests may exclude each other, and one may hold only once."""
        if not (earlier.guards <= self.guards or self.guards <= earlier.guards):
            return False
        if any(arm == MURKY for _, arm in earlier.guards - self.guards):
            return False
        if any(made.is_untypical and made not in self.rounds for made in earlier.rounds):
            return False
        shared = min(len(earlier.rounds), len(self.rounds))
        is_apart = earlier.at == self.at or earlier.rounds[:shared] != self.rounds[:shared]
        is_apart |= earlier.rounds != self.rounds and bool(earlier.guards and self.guards)
        return not is_apart or (earlier.repeats and self.repeats)

    @property
    def recurs(self) -> bool:
        return self.repeats and self.times >= LONG

    @property
    def times(self) -> int:
        """How often it happens, if a loop of unknown length runs long."""
        totals = (made.loop.total for made in self.rounds if not made.loop.per_network)
        return math.prod(LONG * LONG if total is None else total for total in totals)


class PassAction(Action):
    root: Op
    ops: list[Op]  # that it surely goes through
    leaves: list[LeafOp]
    whole_graph: list[Op]  # where it retains
    scopes: tuple[Namespace, ...] = ()  # of the running functions, for names
    cleared_by: Stepper | None = None  # since the pass before
    used: dict[LeafOp, Action]  # the first update that found each of its gradients
    discarded: dict[LeafOp, Action]  # the clearing that came before any
    is_whole = True  # no part of its graph is unknown


class Op:
    """A node of a graph. One that is not `sure` stands for a value that may have a graph."""

    name = ""  # of the operation, or of the layer
    saves = adds = scales = False
    is_composite = False  # it stands for several nodes, of which a pass with `inputs` may leave some out
    is_data = False  # it comes out of a loader, or is computed from such values alone
    is_unread = False  # the result of a call that could not be followed
    is_root = escaped = was_detached = False
    maybe: tuple[Op, ...] = ()  # what it may have been computed from
    constants: tuple[tuple[int, Tensor], ...] = ()  # its operands that were cut off from a graph, by position
    cut_state: tuple[Cutting, ...] = ()  # of a recurrent layer, where each part of its state was detached
    kept: tuple[Kept, ...] = ()
    layer: Point | None = None
    entered_by: PassAction | None = None
    spoiled_by: Action | None = None
    touched = 0  # by how many passes, possibly
    is_reduced = False  # to one number

    def __init__(self, at: Point, inputs: tuple[Op, ...], sure: bool, time: int, rounds: tuple[Round, ...]) -> None:
        self.at, self.inputs, self.sure, self.time, self.rounds = at, inputs, sure, time, rounds


class LeafOp(Op):
    tensor: Tensor
    owner: Object | None = None  # the layer whose own weight it is
    cuts: tuple[Cutting, ...] = ()  # of the values that it was made from
    rank: int | None = None
    is_parameter = False
    is_sampled = False  # it stands for several, or for a part of a network that cannot be read
    optimizers: tuple[Stepper, ...] = ()
    may_be_held = False
    lost_to: Op | None = None  # the first call that could not be read, and got it
    gradients: tuple[PassAction, ...] = ()  # since they were last cleared
    used_by: Action | None = None  # the last update that found those
    was_stepped = was_written = was_loaded = False
    was_replaced = False  # by another, while the training went on
    is_handled = False  # the program changes its gradient itself
    readers: frozenset[ast.AST] = frozenset()  # of its gradient


def place_of(made: Op | Action | None) -> Point | None:
    return None if made is None else made.at


def united(*groups: tuple[Op, ...]) -> tuple[Op, ...]:
    """Each once, or `x = x + x` would double them with every line."""
    return tuple(dict.fromkeys(op for group in groups for op in group)) if any(groups) else ()


def ancestry(*starts: Op) -> list[Op]:
    """Operations, and all that they were surely computed from."""
    seen, found = set(starts), list(starts)
    for op in found:
        for source in op.inputs:
            if source not in seen:
                seen.add(source)
                found.append(source)
    return found


def possible_ancestry(starts: Iterable[Op], through_cuts: bool = False) -> list[Op]:
    """Operations, and all that they may have been computed from."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for op in found:
        sources = op.inputs + op.maybe
        if through_cuts:
            sources += tuple(cut.source for _, constant in op.constants for cut in constant.cuts)
        for source in sources:
            if source not in seen:
                seen.add(source)
                found.append(source)
    return found


def leaves_of(ops: Iterable[Op]) -> list[LeafOp]:
    return [op for op in ops if type(op) is LeafOp]


def above(ops: Iterable[Op], starts: Iterable[Op]) -> set[Op]:
    """The starts, and those of the operations that are computed from them."""
    reached = set(starts)
    for op in sorted(ops, key=lambda op: op.time):
        if not reached.isdisjoint(op.inputs):
            reached.add(op)
    return reached


def terms_of(root: Op) -> list[Op]:
    """A loss, and all that only sums and constant factors separate from it."""
    terms = [root]
    for op in terms:
        if op.adds or op.scales:
            terms += [source for source in op.inputs if source not in terms]
    return terms
