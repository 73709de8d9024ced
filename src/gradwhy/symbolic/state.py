"""The state of the followed program. Writes can be undone, so that both arms of an `if` can be tried."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, NoReturn

from gradwhy.model.proofs import Point, Proof
from gradwhy.symbolic.exits import Leave
from gradwhy.symbolic.graph import MURKY, Action, ActionKind, Guards, Kept, LeafOp, Op, PassAction, Round
from gradwhy.symbolic.values import ABSENT, GradMode, Namespace, Tensor, Value, ops_in

Table = dict[Any, Any]  # names, attributes or entries, or the fields of one of our own objects
Writes = dict[tuple[int, object], tuple[Table, Any, Any]]  # by table and key: the table, the new value and the old

_MOST_WORK = 60_000  # statements and calls, for one entry point
_point = tuple.__new__


class Raises(Exception):
    """The program would raise here, so nothing after it is certain."""

    def __init__(self, reason: Proof | PassAction) -> None:
        self.reason = reason


class TooLong(Exception):
    pass


class State:
    # For speed, as in `Machine`.
    __slots__ = (
        "assumptions",
        "builds",
        "caller",
        "catching",
        "clearings",
        "entry",
        "escapes",
        "grad",
        "grad_switch",
        "guards",
        "handovers",
        "in_a_model",
        "inference",
        "is_importing",
        "is_partial",
        "keepings",
        "knots",
        "last_freeze",
        "layer",
        "leaves",
        "path",
        "recorded_since",
        "repeats",
        "rounds",
        "saves_copies",
        "scope",
        "scopes",
        "time",
        "trail",
        "trainings",
        "trying",
        "work",
    )  # fmt: skip

    def __init__(self) -> None:
        self.time = 1
        self.path = self.entry = ""
        self.in_a_model = False  # of a framework, whose lines are not the user's
        self.is_importing = False
        self.caller: Point | None = None
        self.scope = Namespace("", {}, None, 0)
        self.scopes: tuple[Namespace, ...] = ()  # of the functions that wait for the running one
        self.trail: list[tuple[Table, object, Any]] | None = None
        self.recorded_since = 0  # what was made later needs no undoing
        self.knots: list[object] = []  # one object of each cycle of references
        self.handovers: dict[Point, Point] = {}  # by call of a framework: where the user's method returns the loss
        self.start_afresh()

    def start_afresh(self) -> None:
        """For the next entry point."""
        self.work = _MOST_WORK
        self.rounds: tuple[Round, ...] = ()
        self.guards: Guards = frozenset()
        self.repeats = True
        self.grad: bool | None = True
        self.grad_switch: Point | None = None
        self.inference: Point | None = None
        self.saves_copies = False  # as under autocast, so that later writes may do no harm
        self.layer: Point | None = None  # where the running layer of a `Sequential` is made
        self.trying = 0  # inside a `try` with handlers
        self.catching = 0  # inside a `try` that would survive the error
        self.trainings = self.clearings = 0
        self.assumptions: list[str] = []  # tests on unknown options, which the followed path takes to hold
        self.builds = 0  # of modules and optimizers
        self.is_partial = False  # some code that would run was passed over, so nothing shows a "never"
        self.last_freeze: Point | None = None
        self.leaves: list[LeafOp] = []
        self.escapes: list[Op] = []
        self.keepings: list[tuple[Kept, Op]] = []

    def update(self, fields: dict[str, Any]) -> None:
        for name, value in fields.items():
            setattr(self, name, value)

    @property
    def done(self) -> int:
        return _MOST_WORK - self.work

    def spend(self, work: int) -> None:
        self.work -= work
        if self.work < 0:
            raise TooLong

    def at(self, node: ast.AST) -> Point:
        """The place of a node. In a framework, that is the user's call of it."""
        if self.in_a_model and self.caller:
            return self.caller
        return _point(Point, (self.path, node, self.caller))

    def tick(self) -> int:
        self.time += 1
        return self.time

    def action(self, kind: ActionKind, node: ast.AST) -> Action:
        action = Action(kind, self.at(node), self.tick(), self.rounds, self.guards, self.repeats)
        self.knots.append(action)
        return action

    def fail(self, reason: Proof | PassAction) -> NoReturn:
        """Torch raises here. For a pass, the rules find out why."""
        is_unsure = any(made.is_untypical for made in self.rounds) or any(arm == MURKY for _, arm in self.guards)
        if self.catching or is_unsure:
            raise Leave(ast.Raise)
        raise Raises(reason)

    def op(self, node: ast.AST, inputs: tuple[Op, ...], sure: bool) -> Op:
        self.time += 1
        at = self.at(node) if self.in_a_model else _point(Point, (self.path, node, self.caller))
        return Op(at, inputs, sure, self.time, self.rounds)

    def unknown(self, node: ast.AST, *sources: Value) -> Tensor:
        op = self.op(node, (), False)
        if sources:
            op.maybe = ops_in(*sources)
        return Tensor(op)

    def derived(self, node: ast.AST, *sources: Value) -> Tensor:
        """A value that has no graph unless one of its sources has."""
        maybe = ops_in(*sources)
        if not maybe:
            return Tensor()
        op = self.op(node, (), False)
        op.maybe, op.is_data = maybe, all(source.is_data for source in maybe)
        return Tensor(op)

    def data(self, node: ast.AST) -> Tensor:
        op = self.op(node, (), False)
        op.is_data = True
        return Tensor(op)

    def leaf(self, node: ast.AST, tensor: Tensor) -> LeafOp:
        self.time += 1
        leaf = tensor.leaf = LeafOp(self.at(node), (), True, self.time, self.rounds)
        leaf.tensor = tensor
        self.leaves.append(leaf)
        self.knots.append(leaf)
        return leaf

    def parameter(self, node: ast.AST) -> Tensor:
        tensor = Tensor(None, True)
        leaf = tensor.op = self.leaf(node, tensor)
        leaf.is_parameter = True
        return tensor

    def put(self, table: Table, key: object, value: object) -> None:
        if self.trail is not None:
            self.trail.append((table, key, table.get(key, ABSENT)))
        if value is ABSENT:
            table.pop(key, None)
        else:
            table[key] = value

    def set(self, owner: object, field: str, value: object) -> None:
        """Change a field of one of our own objects."""
        if self.trail is not None:
            self.trail.append((vars(owner), field, getattr(owner, field)))
        setattr(owner, field, value)

    def recording(self, action: Callable[[], object], undo: bool, writes: Writes) -> None:
        """Run something, and put what its writes have left into `writes`, even if it raises."""
        before = self.trail, self.recorded_since
        trail = self.trail = [] if self.trail is None else self.trail
        mark, self.recorded_since = len(trail), self.tick()
        try:
            action()
        finally:
            self.trail, self.recorded_since = before
            for table, key, old in reversed(trail[mark:]):
                later = writes.get((id(table), key))
                writes[id(table), key] = table, later[1] if later else table.get(key, ABSENT), old
                if not undo:
                    continue
                if old is ABSENT:
                    table.pop(key, None)
                else:
                    table[key] = old
            if undo:
                del trail[mark:]

    def switch(self, mode: GradMode) -> None:
        self.grad, self.grad_switch = mode.enabled, mode.at
        if mode.is_inference:
            self.inference = mode.at
        elif mode.enabled is None:
            self.inference = None
        elif self.inference:  # `enable_grad` does not end that mode
            self.grad, self.grad_switch = False, self.inference
