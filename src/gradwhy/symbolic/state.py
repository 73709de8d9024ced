"""The state of the followed program. Writes can be undone, so that both arms of an `if` can be tried."""

from __future__ import annotations

import ast
from typing import Any

from gradwhy.model.symbolic import Action, Op, Point, Round, ancestry
from gradwhy.symbolic.values import (
    ABSENT,
    CONSTANTS,
    Instance,
    Items,
    Layer,
    SymbolicOptimizer,
    Tensor,
    Value,
    ops_in,
    parts,
)

Assignments = dict[tuple[int, str], tuple[dict[str, Any], Value]]


class State:
    def __init__(self) -> None:
        self.time = 0
        self.path = ""
        self.caller: Point | None = None
        self.rounds: tuple[Round, ...] = ()
        self.guards: frozenset[tuple[ast.AST, int]] = frozenset()
        self.repeats = True
        self.grad: bool | None = True
        self.grad_switch: Point | None = None
        self.training_events = self.updates = 0
        self.leaves: list[Op] = []
        self.trail: list[tuple[dict[str, Any], str, Value]] | None = None

    def at(self, node: ast.AST) -> Point:
        return Point(self.path, node, self.caller)

    def tick(self) -> int:
        self.time += 1
        return self.time

    def event(self, kind: str, node: ast.AST) -> Action:
        return Action(kind, self.at(node), self.tick(), self.rounds, self.guards, self.repeats, self.updates)

    def op(self, node: ast.AST, inputs: tuple[Op, ...], sure: bool) -> Op:
        self.time += 1
        return Op(tuple.__new__(Point, (self.path, node, self.caller)), inputs, sure, self.time, self.rounds)

    def unknown(self, node: ast.AST, *sources: Value) -> Tensor:
        op = self.op(node, (), False)
        if sources:
            op.maybe = ops_in(Items("tuple", sources))
        return Tensor(op)

    def leaf(self, node: ast.AST, sure: bool = True) -> Tensor:
        op = self.op(node, (), sure)
        op.is_leaf = True
        self.leaves.append(op)
        return Tensor(op, True)

    def put(self, table: dict[str, Any], key: str, value: Value) -> None:
        if self.trail is not None:
            self.trail.append((table, key, table.get(key, ABSENT)))
        table[key] = value

    def undo(self, mark: int) -> Assignments:
        """What the writes since `mark` had left. They are taken back."""
        assert self.trail is not None
        writes: Assignments = {}
        while len(self.trail) > mark:
            table, key, old = self.trail.pop()
            writes.setdefault((id(table), key), (table, table.get(key, ABSENT)))
            if old is ABSENT:
                table.pop(key, None)
            else:
                table[key] = old
        return writes

    def weaken(self, writes: Assignments, node: ast.AST) -> None:
        """Keep only what holds whether or not these writes happened."""
        for (_, key), (table, value) in writes.items():
            self.merge(table, key, table.get(key, ABSENT), value, node)

    def merge(self, table: dict[str, Any], key: str, one: Value, other: Value, node: ast.AST) -> None:
        if one is other:
            merged = one
        elif key in ("entered_by", "spoiled_by", "has_gradient") and "inputs" in table:
            merged = table.get(key)  # the state of a graph follows the path that trains
        elif key == "op" and "savers" in table:
            merged = self._common(one, other, node)
        elif key in ("items", "keys", "exact") and "kind" in table and "exact" in table:
            self._merge_members(table, key, one, other, node)
            return
        else:
            merged = self.join(one, other, node)
        if merged is not ABSENT:
            self.put(table, key, merged)

    def _merge_members(self, table: dict[str, Any], key: str, one: Value, other: Value, node: ast.AST) -> None:
        if key != "items":
            self.put(table, key, min(one, other, key=len) if key == "keys" else one and other)
        elif len(one) == len(other):
            self.put(table, key, tuple(self.join(a, b, node) for a, b in zip(one, other, strict=True)))
        else:
            table["lost"] = table.get("lost", ()) + ops_in(Items("tuple", (*one, *other)))
            self.put(table, key, tuple(a for a, b in zip(one, other, strict=False) if a is b))
            self.put(table, "exact", False)

    def join(self, one: Value, other: Value, node: ast.AST) -> Value:
        if one is other or other is ABSENT:
            return one
        if one is ABSENT:
            return other
        kind = type(one)
        if kind is Tensor and type(other) is Tensor:
            return Tensor(self._common(one.op, other.op, node), one.certain and other.certain)
        if kind is Items and type(other) is Items and one.kind == other.kind == "tuple" and one.exact and other.exact:
            if len(one.items) == len(other.items):
                return Items("tuple", tuple(self.join(a, b, node) for a, b in zip(one.items, other.items, strict=True)))
        if kind in CONSTANTS and type(other) in CONSTANTS:
            return one if one == other and kind is type(other) else Tensor()
        for value in (one, other):  # what is done through the merged name can no longer be followed
            self.forget(value, tensors=False)
        return self.unknown(node, one, other)

    def _common(self, one: Op | None, other: Op | None, node: ast.AST) -> Op | None:
        if one is None and other is None:
            return None
        shared: tuple[Op, ...] = ()
        if one and other:
            theirs = set(ancestry(other))
            both = [op for op in ancestry(one) if op in theirs]
            inner = {source for op in both for source in op.inputs}
            shared = tuple(op for op in both if op not in inner)
        op = self.op(node, shared, bool(one and other and one.sure and other.sure))
        op.maybe = tuple(filter(None, (one, other)))
        op.scales = one in shared or other in shared
        return op

    def forget(self, value: Value, tensors: bool = True) -> None:
        """Give a value up to code that is not followed, which may detach, freeze, empty or backpropagate it."""
        for part in parts(value):
            kind = type(part)
            if kind is Tensor and part.op is not None:
                part.op.escaped = True
                if part.op.is_leaf:
                    part.op.sure = False
                elif part.op.inputs and (tensors or part is not value):
                    self.put(part.__dict__, "op", self.unknown(part.op.at.node, part).op)
            elif kind is Items and part.kind != "tuple":
                part.bounded = True
                self.put(part.__dict__, "exact", False)
            elif kind is SymbolicOptimizer:
                part.escaped = True
            elif kind is Layer or kind is Instance:
                part.hooked = True
