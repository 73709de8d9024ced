"""Follow a value forwards, to what is computed from it and to where it is kept."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import cache

from gradwhy.source.files import Function, Scope, SourceFile, own_expressions
from gradwhy.source.resolver.calls import arguments_of, callees
from gradwhy.source.resolver.variables import Store, binds, calls_given, reads, stores_in, stores_named
from gradwhy.source.stacks import statements_on
from gradwhy.source.syntax import last_name, loops_around, targets_of
from gradwhy.source.torch_syntax import live_parts
from gradwhy.source.trees import walk
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import Holder
from gradwhy.trace.places import Stack, cell_of

_CALL_DEPTH = 3


def following(file: SourceFile, first: ast.stmt, later: Sequence[ast.stmt]) -> list[ast.stmt]:
    """`first` and those of `later` that compute something from it."""
    tainted, found = binds(file, first), [first]
    for statement in later:
        if reads(file, statement) & tainted and (bound := binds(file, statement)):
            found.append(statement)
            tainted |= bound
    return found


def stores_downstream(source: Workspace, made: Stack) -> Iterator[Store]:
    """The stores that a value made at this stack may reach with its graph, nearest first."""
    for file, statement in statements_on(source, made):
        direct = [store for store in stores_in(file, statement) if _carries(store.value)]
        yield from direct
        yield from _into_calls(file, statement, None, _CALL_DEPTH)
        names = {last_name(store.variable) for store in direct}
        yield from _spread(file, file.scope_of(statement), statement.lineno, names, _CALL_DEPTH)


def _carries(value: ast.expr, names: set[str] | None = None) -> bool:
    parts = (part for part in live_parts(value) if isinstance(part, ast.Name | ast.Attribute))
    return any(names is None or last_name(part) in names for part in parts)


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
        for other, function in callees(file, call):
            passed = {name for name, value in arguments_of(other, function, call).items() if _carries(value, names)}
            yield from _spread(other, function, 0, passed, depth - 1)


def store_for(source: Workspace, holder: Holder, made: Stack) -> Store | None:
    """The statement that most likely put a tensor, made at `made`, into this holder."""
    order = cache(lambda: {store.statement for store in stores_downstream(source, made)})
    executed = [source.statement_at(frame) for frame in made]
    named = (store for file in source.files for store in stores_named(file, holder.name))
    candidates = [store for store in named if _carries(store.value) and _same_variable(store, holder)]
    is_explained = (
        one.fills or one.accumulates or isinstance(one.value, ast.Attribute) or one.statement in order()
        for one in candidates
    )
    if holder.container and not any(is_explained):
        # The heap shows that something has filled it.
        given = (store for file in source.files for store in calls_given(file, holder.name, True))
        candidates = [store for store in given if _carries(store.value)] or candidates

    def rank(store: Store) -> tuple[bool, ...]:
        owner = store.file.class_of(store.statement)
        keys = [repr(part.value) for part in walk(store.target) if isinstance(part, ast.Constant)]
        return (
            all(key in holder.expression for key in keys) or not holder.container,
            store.statement in executed,
            store.statement in order(),
            store.fills == bool(holder.container),
            owner is not None and owner.name == holder.owner,
            bool(loops_around(store.file, store.statement)),
            getattr(store.file.scope_of(store.statement), "name", "") != "__init__",
        )

    return candidates[0] if len(candidates) == 1 else max(candidates, key=rank, default=None)


def _same_variable(store: Store, holder: Holder) -> bool:
    if isinstance(store.variable, ast.Attribute) or holder.kind == "attribute":
        return isinstance(store.variable, ast.Attribute) and holder.kind == "attribute"
    if holder.scope is None or store.fills:
        return True
    scope = store.file.scope_of(store.statement)
    shared = any(isinstance(s, ast.Global | ast.Nonlocal) and holder.name in s.names for s in walk(scope))
    in_cell = not holder.scope.file and any(cell_of(cell.path)[1] is not None for cell in store.file.namespace)
    return (in_cell or any(cell.path == holder.scope.file for cell in store.file.namespace)) and (
        getattr(scope, "name", "<module>") == holder.scope.function or (isinstance(scope, Function) and shared)
    )
