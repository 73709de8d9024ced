"""Follow a value backwards, to the statements and expressions that it is computed from."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from gradwhy.source.files import Function, Scope, SourceFile, span_of
from gradwhy.source.resolver.calls import arguments_of, callees, callers
from gradwhy.source.resolver.scopes import is_self, library_name
from gradwhy.source.resolver.variables import Store, binds, reads, stores_named
from gradwhy.source.stacks import call_at
from gradwhy.source.syntax import Comprehension, block_of, is_simple, last_name, loops_around, outwards, targets_of
from gradwhy.source.torch_syntax import SHAPE_ONLY
from gradwhy.source.trees import children, walk
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Stack

_DEEPEST_CALLS = 12


def feeding(file: SourceFile, last: ast.stmt, sources: Collection[str] = ()) -> list[ast.stmt]:
    """`last` and the simple statements before it that it is computed from, not looking behind `sources`."""
    wanted, found = reads(file, last), [last]
    around = [block_of(file, outer) for outer in outwards(file, last)]
    for statement in reversed(file.statements_in(file.scope_of(last))):
        if statement.lineno >= last.lineno or not is_simple(statement):
            continue
        bound = binds(file, statement)
        if bound & wanted and not any(name.rpartition(".")[2] in sources for name in bound):
            found.insert(0, statement)
            if any(statement in block for block in around) and isinstance(statement, ast.Assign):
                wanted -= bound
            wanted |= reads(file, statement)
    return found


class Origin(NamedTuple):
    """An expression on the way back from a value, with the calls that lead to it."""

    file: SourceFile
    node: ast.expr
    calls: tuple[tuple[SourceFile, ast.Call], ...]
    distance: int = 0
    position: int | None = None  # which element of a tuple is meant

    def back(self, node: ast.expr, cost: int = 1, **changes: Any) -> Origin:
        return self._replace(**{"node": node, "distance": self.distance + cost, "position": None, **changes})


def origin_at(source: Workspace, stack: Stack, node: ast.expr) -> Origin:
    """The start of a way back from `node`, an expression in the innermost frame of `stack`."""
    calls = tuple((source.file(frame.file), call) for frame in stack[:-1] if (call := call_at(source, frame)))
    return Origin(source.file(stack[-1].file), node, calls)


def origins_of(value: Origin) -> Iterator[Origin]:
    """The expressions that one is directly computed from, through variables, attributes and the user's functions."""
    node = value.node
    if isinstance(node, ast.Call | ast.Attribute) and last_name(node) in SHAPE_ONLY:
        return
    if isinstance(node, ast.Name):
        yield from _definitions(value, node)
    elif isinstance(node, ast.Attribute):
        if library_name(value.file, node):
            return
        for file in value.file.workspace.files:
            for store in stores_named(file, node.attr):
                if isinstance(store.variable, ast.Attribute):
                    yield _stored(value, store, calls=())
        if not is_self(value.file, node.value):
            yield value.back(node.value)
    elif isinstance(node, ast.Call):
        yield from _results(value, node)
    elif isinstance(node, ast.Subscript):
        index = node.slice.value if isinstance(node.slice, ast.Constant) else None
        yield value.back(node.value, 0, position=index if isinstance(index, int) else None)
    elif isinstance(node, ast.Tuple) and value.position is not None and value.position < len(node.elts):
        yield value.back(node.elts[value.position], 0)
    elif isinstance(node, ast.IfExp):
        yield from (value.back(branch, 0, position=value.position) for branch in (node.body, node.orelse))
    elif isinstance(node, Comprehension):
        yield value.back(node.value if isinstance(node, ast.DictComp) else node.elt, 0)
    else:
        yield from (value.back(part, 0) for part in children(node) if isinstance(part, ast.expr))


def origins_at(source: Workspace, stack: Stack) -> list[Origin]:
    """The starts of the ways back from what the innermost frame of `stack` is computing."""
    nodes = source.file(stack[-1].file).expressions_at(stack[-1]) if stack else []
    return [origin_at(source, stack, node) for node in nodes]


def origins_behind(
    starts: Sequence[Origin], most: int, goes_on: Callable[[Origin], bool] = lambda value: True
) -> Iterator[Origin]:
    """These, and the expressions that they are computed from, nearest first."""
    pending, seen = deque(starts), {(start.node, start.position) for start in starts}
    while pending and len(seen) < most:
        value = pending.popleft()
        yield value
        keywords = value.node.keywords if isinstance(value.node, ast.Call) else []
        for origin in (*origins_of(value), *(value.back(item.value) for item in keywords)) if goes_on(value) else ():
            if (key := (origin.node, origin.position)) not in seen:
                seen.add(key)
                pending.append(origin)


def _results(value: Origin, call: ast.Call) -> Iterator[Origin]:
    functions = callees(value.file, call) if len(value.calls) < _DEEPEST_CALLS else []
    for file, function in functions:
        for statement in file.statements_in(function):
            result = statement.value if isinstance(statement, ast.Return | ast.Expr) else None
            if isinstance(statement, ast.Expr):
                result = result.value if isinstance(result, ast.Yield) else None
            if result is not None:
                yield value.back(result, file=file, calls=(*value.calls, (value.file, call)), position=value.position)
    if functions:
        return
    if isinstance(call.func, ast.Attribute):
        yield value.back(call.func.value, 0)
    elif not isinstance(call.func, ast.Name):  # what is called is computed, and may be a bound method
        yield value.back(call.func, 0)
    # A loss function takes the prediction first; a cut in its target is usually meant.
    for position, argument in enumerate([*call.args, *(item.value for item in call.keywords)]):
        yield value.back(argument, 8 if position else 0)


def _stored(value: Origin, store: Store, **changes: Any) -> Origin:
    position = None
    if isinstance(store.statement, ast.Assign) and store.value is store.statement.value:
        whole = store.statement.targets[0]
        unpacked = isinstance(whole, ast.Tuple) and store.target in whole.elts
        position = whole.elts.index(store.target) if isinstance(whole, ast.Tuple) and unpacked else value.position
    return value.back(store.value, file=store.file, position=position, **changes)


def _definitions(value: Origin, name: ast.Name) -> Iterator[Origin]:
    file = value.file
    around = list(file.ancestors(name))
    for outer in around:
        loops = outer.generators if isinstance(outer, Comprehension) else [outer] if isinstance(outer, ast.For) else []
        for loop in loops:
            if any(last_name(target) == name.id for target in targets_of(loop)) and name not in walk(loop.iter):
                yield value.back(_iterated(loop, name.id))
                if isinstance(loop, ast.comprehension):
                    return
    scopes: list[Scope] = [*(outer for outer in around if isinstance(outer, Function)), file.tree]
    for scope in scopes:
        stores = [s for s in stores_named(file, name.id, scope) if isinstance(s.variable, ast.Name)]
        reaching, complete = _reaching(file, stores, name, around) if scope is scopes[0] else (stores, False)
        yield from (_stored(value, store) for store in reaching)
        if complete:
            return
        if isinstance(scope, Function) and any(isinstance(a, ast.arg) and a.arg == name.id for a in walk(scope.args)):
            yield from _arguments(value, scope, name.id)
            return
        if stores:
            return
    for cell in reversed(file.namespace[: file.namespace.index(file)]):
        if stores := stores_named(cell, name.id, cell.tree):
            yield _stored(value, stores[-1])
            return


def _iterated(loop: ast.For | ast.comprehension, name: str) -> ast.expr:
    """The iterable that a loop variable comes from, looking through `zip`."""
    source, target = loop.iter, loop.target
    if isinstance(source, ast.Call) and last_name(source) == "zip" and isinstance(target, ast.Tuple):
        for element, argument in zip(target.elts, source.args, strict=False):
            if last_name(element) == name and len(target.elts) == len(source.args):
                return argument
    return source


def _reaching(file: SourceFile, stores: list[Store], use: ast.Name, around: list[ast.AST]) -> tuple[list[Store], bool]:
    """The stores that may reach a use, and whether one of them runs on every path to it."""
    earlier = [store for store in stores if span_of(store.statement)[2:] <= span_of(use)[:2]]
    reaching = []
    for store in reversed(earlier):
        reaching.append(store)
        block = file.parents[store.statement]
        while isinstance(block, ast.With):
            block = file.parents[block]
        if block in around and not store.fills and not isinstance(store.statement, ast.AugAssign):
            inner = [loop for loop in loops_around(file, use) if loop not in loops_around(file, store.statement)]
            later = [
                s for s in stores if s not in earlier and any(loop in file.ancestors(s.statement) for loop in inner)
            ]
            return reaching + later, True
    return reaching + [store for store in stores if store not in earlier and loops_around(file, use)], False


def _arguments(value: Origin, function: Function, name: str) -> Iterator[Origin]:
    for file, call in value.calls[-1:] or callers(value.file.workspace, function):
        argument = arguments_of(value.file, function, call).get(name)
        if argument is not None:
            yield value.back(argument, 0, file=file, calls=value.calls[:-1], position=value.position)
