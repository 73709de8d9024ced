"""Symbolic autograd graphs, and the loops and actions that date them. Only what holds on the followed path is sure."""

from __future__ import annotations

import ast
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Literal, NamedTuple

from gradwhy.model.proofs import Point
from gradwhy.source.trees import unparse
from gradwhy.trace.events import CrashKind
from gradwhy.trace.facts import CutKind

if TYPE_CHECKING:
    from gradwhy.symbolic.values import Namespace, Object, Stepper, Tensor, Value

MURKY = 3  # in place of the number of an arm, for a test that only the interpreter cannot decide
LONG = 8  # rounds; fewer may be the parts of one step
ActionKind = Literal["pass", "update", "write", "clearing", "read", "hook", "unknown"]
Guards = frozenset[tuple[ast.AST, int]]  # the arms of undecided tests


class Loop:
    """One execution of a loop."""

    per_network = False  # its rounds are parts of one step
    over_data = is_shuffled = trains = False
    calls_a_closure = False  # an optimizer runs it
    is_irregular = False  # a test on a counter lets some rounds do to graphs what others do not
    is_unfinished = False  # some kind of round was never followed

    def __init__(self, at: Point, total: int | None) -> None:
        self.at, self.total = at, total
        self.followed: list[int] = []  # the indexes of rounds; those between two of them are like the earlier one

    @property
    def length(self) -> int:
        """In steps. One of unknown length is taken to run long."""
        return 1 if self.per_network else LONG * LONG if self.total is None else self.total

    @property
    def is_long(self) -> bool:
        return self.length >= LONG


class Round:
    is_running = True
    is_untypical = False  # it was the last to be followed, but the loop may end with a round of another kind
    wants_another = False
    makes_a_name = False  # its counter is spelled out, perhaps in a key or an attribute

    def __init__(self, loop: Loop, index: int, began: int) -> None:
        self.loop, self.index, self.began = loop, index, began
        loop.followed.append(index)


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
    """A backward pass, an update, an in-place write, or something that the program does with gradients."""

    retains = is_silent = False
    leaves: Sequence[LeafOp] = ()
    doubtful: Sequence[LeafOp] = ()  # whose gradients cannot be followed up to here
    layer: Point | None = None  # where the layer that writes is made, inside a container
    optimizer: Stepper | None = None  # of a pass, the one whose `zero_grad()` came last before it
    target: Tensor | None = None

    def __init__(
        self,
        kind: ActionKind,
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
        return math.prod(made.loop.length for made in self.rounds)


class PassAction(Action):
    root: Op | None = None
    cuts: tuple[Cutting, ...] = ()  # by which its loss has no root
    ops: Sequence[Op] = ()  # that it surely goes through
    whole_graph: list[Op]  # where it retains
    scopes: tuple[Namespace, ...] = ()  # of the running functions, for names
    accumulates = creates_graph = False
    is_whole = True  # no part of its graph is unknown
    # What it finds of its operations:
    entered: Mapping[Op, PassAction] = MappingProxyType({})
    spoiled: Mapping[Op, Action] = MappingProxyType({})
    freed: Collection[Op] = ()
    # Why the path ends here. "silent": it needs weights whose update PyTorch has not noticed.
    failure: CrashKind | Literal["silent"] | None = None
    unreached: Sequence[tuple[int, Tensor]] = ()  # the inputs of `grad()` at fault, by position
    input_count = 0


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
    spoiled: tuple[LeafOp, ...] = ()  # the weights among what that has changed
    switch: Point | None = None  # that kept it from being recorded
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
    since_cleared: tuple[Action, ...] = ()  # the latest passes that fed it, and updates that used that
    was_stepped = was_written = was_loaded = False
    was_replaced = False  # by another, while the training went on
    is_handled = False  # the program changes its gradient itself
    is_read = False  # its gradient

    @property
    def has_gradient(self) -> bool:
        return any(action.kind == "pass" for action in self.since_cleared)

    @property
    def is_lost(self) -> bool:
        """Whether anything may have been done with its gradient."""
        return self.escaped or self.is_handled or any(one.escaped or one.takes_closures for one in self.optimizers)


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


def possible_ancestry(starts: Iterable[Op], through_cuts: bool = False, stops: Iterable[Op] = ()) -> list[Op]:
    """Operations, and all that they may have been computed from."""
    seen = set(stops)
    found = [op for op in dict.fromkeys(starts) if op not in seen]
    seen.update(found)
    for op in found:
        sources = op.inputs + op.maybe
        if through_cuts:
            cuts = op.cuts if type(op) is LeafOp else (cut for _, constant in op.constants for cut in constant.cuts)
            sources += tuple(cut.source for cut in cuts)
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
