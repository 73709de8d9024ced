"""Keep only what holds for certain: where two paths join, and where a value goes to code that is not followed."""

from __future__ import annotations

import ast
from typing import Any

from gradwhy.source.trees import walk
from gradwhy.symbolic.graph import Op, ancestry, united
from gradwhy.symbolic.state import State, Table, Writes
from gradwhy.symbolic.values import (
    ABSENT,
    CONSTANTS,
    Absent,
    Entries,
    Function,
    Items,
    Library,
    Object,
    Stepper,
    Tensor,
    Value,
    is_live,
    ops_in,
    parts,
    plain,
    tensors_in,
)

_OF_GRAPHS = ("entered_by", "spoiled_by")  # their state follows the path that trains


class Doubt:
    def __init__(self, state: State) -> None:
        self._state = state
        self.cause: Op | None = None  # the call that values are being given up to
        self._given_up: set[Function] = set()  # at this moment; closures may hold one another

    def weaken(self, writes: Writes, node: ast.AST) -> None:
        """Keep only what holds whether or not these writes happened."""
        for (_, key), (table, value, _) in writes.items():
            now = table.get(key, ABSENT)
            if now is not value:
                self._merge(table, key, now, value, node)

    def _merge(self, table: Table, key: object, one: Any, other: Any, node: ast.AST) -> None:
        state = self._state
        if type(table) is Entries:
            merged = self.join(one, other, node)
            if one is ABSENT or other is ABSENT:
                state.set(table, "exact", False)
                table.lost = united(table.lost, ops_in(merged))
                self.forget(merged, tensors=False)
            state.put(table, key, ABSENT if one is ABSENT or other is ABSENT else merged)
        elif key in _OF_GRAPHS and "inputs" in table:
            pass
        elif key == "op" and "savers" in table:
            state.put(table, key, self._common(one, other, node))
        elif key == "items" and "exact" in table:
            self._merge_members(table, one, other, node)
        elif key in ("exact", "is_sampled") and (type(one) is bool or type(other) is bool):
            state.put(table, key, one is True and other is True)
        elif type(one) is tuple or type(other) is tuple:  # hooks, or the inputs of an operation
            state.put(table, key, ())
            state.is_partial = True
        else:
            state.put(table, key, self.join(one, other, node))

    def _merge_members(self, box: Table, one: tuple[Value, ...], other: tuple[Value, ...], node: ast.AST) -> None:
        put = self._state.put
        if len(one) == len(other):
            put(box, "items", tuple(self.join(a, b, node) for a, b in zip(one, other, strict=True)))
            return
        shared = tuple(a for a, b in zip(one, other, strict=False) if a is b)
        rest = Items("tuple", tuple(item for item in (*one, *other) if not any(item is kept for kept in shared)))
        box["lost"] = united(box.get("lost", ()), ops_in(rest))
        for part in rest.items:
            if type(part) is not Tensor:
                self.forget(part, tensors=False)
        put(box, "items", shared)
        put(box, "exact", False)
        put(box, "is_sampled", False)

    def join(self, one: Value | Absent, other: Value | Absent, node: ast.AST) -> Value:
        if isinstance(one, Absent):
            return None if isinstance(other, Absent) else other
        if one is other or isinstance(other, Absent):
            return one
        if type(one) is Tensor and type(other) is Tensor:
            joined = Tensor(self._common(one.op, other.op, node), one.certain and other.certain)
            joined.axes, joined.may_be_same = min(one.axes, other.axes), True
            joined.is_harmless = one.is_harmless and other.is_harmless
            joined.casts = one.casts or other.casts
            joined.cuts = tuple(cut for cut in one.cuts if cut in other.cuts)
            for tensor in (one, other):
                if tensor.leaf is not None and tensor.op is None:  # it may be thawed through the new name
                    self.forget(tensor)
            return joined
        if type(one) is Items and type(other) is Items and one.kind == other.kind == "tuple":
            if one.exact and other.exact and len(one.items) == len(other.items):
                self._state.spend(len(one.items))
                pairs = zip(one.items, other.items, strict=True)
                return Items("tuple", tuple(self.join(a, b, node) for a, b in pairs))
        if type(plain(one)) in CONSTANTS and type(plain(one)) is type(plain(other)) and plain(one) == plain(other):
            return one
        if type(one) is Library and type(other) is Library and one.last == other.last:  # as for two devices
            return one
        for inner, outer in ((one, other), (other, one)):
            if type(outer) is Object and outer.cls is None and outer.attributes.get("module", ABSENT) is inner:
                return inner
        if not is_live(one) and not is_live(other):
            joined = self._state.derived(node, one, other)
            joined.is_harmless = any(type(value) is Tensor and value.is_harmless for value in (one, other))
            for value in (one, other):
                if type(value) is Items or type(value) is Entries:
                    self.forget(value)
            return joined
        for value in (one, other):  # what is done through the merged name can no longer be followed
            if type(value) is not Tensor:
                self.forget(value, tensors=False)
        return self._state.unknown(node, one, other)

    def _common(self, one: Op | None, other: Op | None, node: ast.AST) -> Op | None:
        if one is None and other is None:
            return None
        shared: tuple[Op, ...] = ()
        if one and other and (one.inputs or other.inputs):
            ours, theirs = ancestry(one), set(ancestry(other))
            self._state.spend((len(ours) + len(theirs)) // 16)
            both = [op for op in ours if op in theirs]
            inner = {source for op in both for source in op.inputs}
            shared = tuple(op for op in both if op not in inner)
        op = self._state.op(node, shared, bool(one and other and one.sure and other.sure))
        op.maybe = tuple(filter(None, (one, other)))
        op.is_data = all(source.is_data for source in op.maybe)
        op.scales = one in shared or other in shared
        op.saves = bool(one and other and one.saves and other.saves) and not op.scales
        return op

    def scramble(self, box: Items | Entries, *added: Value) -> None:
        """After a change that cannot be followed, no member is certain."""
        state = self._state
        members = (*(box.items if isinstance(box, Items) else box.values()), *added)
        box.lost = united(box.lost, ops_in(*members))
        for member in members:
            if type(member) is not Tensor:
                self.forget(member, tensors=False)
        state.set(box, "exact", False)
        if isinstance(box, Items):
            state.set(box, "items", ())
            state.set(box, "is_sampled", False)
            box.emptied_in += tuple(made.loop for made in state.rounds)
        else:
            for key in list(box):
                state.put(box, key, ABSENT)

    def postpone(self, lazy: Items) -> None:
        """Its members are not all asked for at once, so their graphs are not the ones that were built here."""
        made = (one.cuts[0] if one.cuts else one.op for one in tensors_in(lazy) if one.leaf is None)
        if any(one is not None and one.time >= lazy.born for one in made):
            self.scramble(lazy)

    def forget(self, value: Value, tensors: bool = True) -> None:
        """Give a value up to code that is not followed, which may detach, freeze, empty or backpropagate it."""
        if type(value) in CONSTANTS:
            return
        state, inside = self._state, parts(value)
        state.spend(len(inside) // 8)
        for part in inside:
            if type(part) is Tensor:
                self._forget_tensor(part, tensors or part is not value)
            elif type(part) is Entries or (type(part) is Items and part.kind != "tuple"):
                state.escapes += part.lost
                part.escaped = True
                if type(part) is Entries and not is_live(part) and not tensors:
                    continue  # options, which are only read
                state.set(part, "exact", False)
            elif type(part) is Stepper:
                part.escaped = True
            elif type(part) is Object:
                part.escaped = part.is_module or part.escaped or tensors
            elif type(part) is Function:
                self._forget_closure(part)

    def _forget_tensor(self, tensor: Tensor, may_change: bool) -> None:
        state, op = self._state, tensor.op
        if leaf := tensor.leaf or tensor.gradient_of or tensor.data_of:
            leaf.escaped, leaf.lost_to = True, leaf.lost_to or self.cause
        if op is not None:
            op.escaped = True
            state.escapes.append(op)
        known = op or tensor.leaf
        if may_change and known is not None and (known.sure or known.inputs):
            state.set(tensor, "op", state.unknown(known.at.node, tensor).op)

    def _forget_closure(self, function: Function) -> None:
        """It may be called, and change what it closes over."""
        if function in self._given_up:
            return
        is_outermost = not self._given_up
        self._given_up.add(function)
        try:
            for node in walk(function.node):
                if type(node) is ast.Name:
                    self._state.spend(1)
                    self.forget(function.scope.names.get(node.id), tensors=False)
                elif isinstance(node, ast.Global | ast.Nonlocal):
                    function.scope.volatile |= frozenset(node.names)
        finally:
            if is_outermost:
                self._given_up.clear()
