"""Find the statement that puts a tensor where it outlives its step."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from gradwhy.model.facts import Holder
from gradwhy.model.places import Frame, Stack, cell_of
from gradwhy.source.callees import callees
from gradwhy.source.files import Function, Scope, SourceFile, load, own_expressions, remembered
from gradwhy.source.syntax import (
    FILLING,
    is_write_name,
    last_name,
    live_parts,
    loops_around,
    parameters_of,
    targets_of,
    without_subscripts,
)

_CALL_DEPTH = 3


@dataclass(frozen=True)
class Store:
    file: SourceFile
    statement: ast.stmt
    target: ast.expr  # as written, with any subscripts
    value: ast.expr
    fills: bool  # adds to what is there, instead of binding a name anew

    @property
    def variable(self) -> ast.expr:
        return without_subscripts(self.target)

    @property
    def frame(self) -> Frame:
        return self.file.frame_of(self.target)

    @property
    def accumulates(self) -> bool:
        """Whether the new value is built on the old one, as in `total += x` and `total = total + x`."""
        if isinstance(self.statement, ast.AugAssign):
            return True
        if isinstance(self.statement, ast.Expr):
            return not self.appends
        own = ast.unparse(self.variable)
        reads = (part for part in live_parts(self.value) if isinstance(part, ast.Name | ast.Attribute))
        return isinstance(self.value, ast.BinOp | ast.IfExp) and any(ast.unparse(part) == own for part in reads)

    @property
    def appends(self) -> bool:
        return isinstance(self.statement, ast.Expr) and last_name(self.statement.value) in FILLING

    @property
    def lasting(self) -> bool:
        return self.fills or self.accumulates or isinstance(self.target, ast.Attribute)


def stores_in(file: SourceFile, statement: ast.stmt) -> Iterator[Store]:
    if isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign) and statement.value is not None:
        for target in targets_of(statement):
            yield Store(file, statement, target, paired_value(statement, target), isinstance(target, ast.Subscript))
    elif isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        name = last_name(call)
        if isinstance(call.func, ast.Attribute) and call.args and (name in FILLING or is_write_name(name)):
            receiver = call.func.value
            while isinstance(receiver, ast.Call) and isinstance(receiver.func, ast.Attribute):
                receiver = receiver.func.value
            # A method of the user's that happens to be called `add` or `update` is followed, not taken at its word.
            if name in ("append", "extend") or not callees(file, call):
                value = call.args[0] if len(call.args) == 1 else ast.Tuple(call.args, ast.Load())
                yield Store(file, statement, receiver, value, True)


def paired_value(statement: ast.Assign | ast.AugAssign | ast.AnnAssign, target: ast.expr) -> ast.expr:
    """The right-hand side for one target of `a, b = x, y`."""
    value = statement.value
    assert value is not None
    if isinstance(statement, ast.Assign) and isinstance(value, ast.Tuple):
        for whole in statement.targets:
            if isinstance(whole, ast.Tuple) and len(whole.elts) == len(value.elts) and target in whole.elts:
                return value.elts[whole.elts.index(target)]
    return value


def stores_at(frame: Frame) -> list[Store]:
    file = load(frame.file)
    statement = file.statement_at(frame)
    return list(stores_in(file, statement)) if statement else []


def stores_downstream(made: Stack) -> Iterator[Store]:
    """The stores that a value made at this stack may reach with its graph, nearest first."""
    for frame in reversed(made):
        file = load(frame.file)
        statement = file.statement_at(frame)
        if statement is None:
            continue
        direct = list(stores_in(file, statement))
        yield from (store for store in direct if _carries(store.value))
        yield from _into_calls(file, statement, None, _CALL_DEPTH)
        names = {last_name(store.variable) for store in direct if _carries(store.value)}
        yield from _spread(file, file.scope_of(statement), statement.lineno, names, _CALL_DEPTH)


def _carries(value: ast.expr, names: set[str] | None = None) -> bool:
    reads = (part for part in live_parts(value) if isinstance(part, ast.Name | ast.Attribute))
    return any(names is None or last_name(part) in names for part in reads)


def _spread(file: SourceFile, scope: Scope, after: int, names: set[str], depth: int) -> Iterator[Store]:
    for statement in file.statements_in(scope):
        if statement.lineno <= after or not names:
            continue
        if isinstance(statement, ast.For) and _carries(statement.iter, names):
            names |= {last_name(target) for target in targets_of(statement)}
        for store in stores_in(file, statement):
            if _carries(store.value, names):
                yield store
                names.add(last_name(store.variable))
        yield from _into_calls(file, statement, names, depth)


def _into_calls(file: SourceFile, statement: ast.stmt, names: set[str] | None, depth: int) -> Iterator[Store]:
    for call in own_expressions(statement) if depth else ():
        if not isinstance(call, ast.Call) or (names is None and call is not getattr(statement, "value", None)):
            continue
        if names is None and not isinstance(statement, ast.Expr):
            continue
        for source, function in callees(file, call):
            passed = {name for name, value in parameters_of(function, call).items() if _carries(value, names)}
            yield from _spread(source, function, 0, passed, depth - 1)


def store_for(holder: Holder, made: Stack) -> Store | None:
    """The statement that most likely put a tensor, made at `made`, into this holder."""
    order = [store.statement for store in stores_downstream(made)]
    executed = [load(frame.file).statement_at(frame) for frame in made]
    candidates = [
        store
        for file in remembered()
        for statement in file.statements
        for store in stores_in(file, statement)
        if last_name(store.variable) == holder.name and _carries(store.value) and _same_variable(store, holder)
    ]

    def rank(store: Store) -> tuple[bool, ...]:
        owner = store.file.class_of(store.statement)
        keys = [repr(part.value) for part in ast.walk(store.target) if isinstance(part, ast.Constant)]
        return (
            all(key in holder.expression for key in keys) or not holder.container,
            store.statement in executed,
            store.statement in order,
            store.fills == bool(holder.container),
            owner is not None and owner.name == holder.owner,
            bool(loops_around(store.file, store.statement)),
            getattr(store.file.scope_of(store.statement), "name", "") != "__init__",
        )

    return max(candidates, key=rank, default=None)


def _same_variable(store: Store, holder: Holder) -> bool:
    if isinstance(store.variable, ast.Attribute) or holder.kind == "attribute":
        return isinstance(store.variable, ast.Attribute) and holder.kind == "attribute"
    if holder.scope is None or store.fills:
        return True
    scope = store.file.scope_of(store.statement)
    shared = any(isinstance(s, ast.Global | ast.Nonlocal) and holder.name in s.names for s in ast.walk(scope))
    in_cell = not holder.scope.file and cell_of(store.file.path)[1] is not None
    return (in_cell or store.file in load(holder.scope.file).namespace) and (
        getattr(scope, "name", "<module>") == holder.scope.function or (isinstance(scope, Function) and shared)
    )


def is_loop_carried(store: Store) -> bool:
    """Whether a loop around the store reads the variable before it binds it."""
    name = last_name(store.variable)
    for loop in loops_around(store.file, store.statement):
        for statement in store.file.statements_in(store.file.scope_of(store.statement)):
            if loop not in store.file.ancestors(statement):
                continue
            uses = [node for node in own_expressions(statement) if isinstance(node, ast.Name) and node.id == name]
            if any(isinstance(use.ctx, ast.Load) for use in uses) or (uses and isinstance(statement, ast.AugAssign)):
                return True
            if uses and store.file.parents[statement] is loop:
                break
    return False


def is_cache(store: Store) -> bool:
    """Whether the store runs only while its target is missing: `if key not in self.tables:`."""
    name = last_name(store.variable)
    for outer in store.file.ancestors(store.statement):
        if isinstance(outer, Function):
            return False
        if isinstance(outer, ast.If) and any(
            last_name(part) == name or (isinstance(part, ast.Constant) and part.value == name)
            for part in ast.walk(outer.test)
        ):
            scope = store.file.statements_in(store.file.scope_of(outer))
            rivals = [s for other in scope for s in stores_in(store.file, other) if last_name(s.variable) == name]
            return not store.appends and not store.accumulates and len({s.statement for s in rivals}) == 1
    return False
