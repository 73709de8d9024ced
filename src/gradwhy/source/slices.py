"""Follow a value backwards through the source, to the places where it may have lost its graph."""

from __future__ import annotations

import ast
import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from gradwhy.model.places import Frame, Stack
from gradwhy.source.callees import callees
from gradwhy.source.files import Function, Scope, SourceFile, load, remembered, span_of
from gradwhy.source.stores import Store, stores_in
from gradwhy.source.syntax import (
    DETACHING,
    DISCRETE,
    REBUILDING,
    SHAPE_ONLY,
    Comprehension,
    call_at,
    is_constant,
    is_literal,
    keyword,
    last_name,
    loops_around,
    no_grad_around,
    parameters_of,
    targets_of,
)

_MOST_EXPRESSIONS = 3000
_WITH_INDICES = ("max", "min", "topk", "sort")
_CONSTANTS = frozenset({"tensor", "Tensor", "zeros", "new_zeros", "new_tensor"})
_NOT_DIFFERENTIABLE = frozenset({"np", "numpy", "math"})


@dataclass(frozen=True)
class Suspect:
    """An expression on the way to the loss whose value has no graph."""

    kind: str  # "detach", "discrete", "rebuild", "constant", "no_grad", "checkpoint" or "grad"
    file: SourceFile
    node: ast.expr
    distance: int
    observed: bool  # this run saw a graph being cut here
    behind: Suspect | None  # the suspect that its value passes through on the way to the loss

    @property
    def frame(self) -> Frame:
        return self.file.frame_of(self.node)


@dataclass(frozen=True)
class _Value:
    file: SourceFile
    node: ast.expr
    callers: tuple[tuple[SourceFile, ast.Call], ...]
    distance: int = 0
    position: int | None = None  # which element of a tuple is meant
    behind: Suspect | None = None

    def step(self, node: ast.expr, cost: int = 1, **changes: Any) -> _Value:
        return replace(self, **{"node": node, "distance": self.distance + cost, "position": None, **changes})


def suspects_behind(stack: Stack, node: ast.expr, observed: Callable[[SourceFile, ast.expr], bool]) -> list[Suspect]:
    """Every suspect that feeds `node`, an expression in the innermost frame of `stack`, nearest first."""
    callers = tuple((load(frame.file), call) for frame in stack[:-1] if (call := call_at(frame)))
    order = count()
    queue = [(0, next(order), _Value(load(stack[-1].file), node, callers))]
    seen: set[tuple[ast.expr, int | None]] = set()
    found: list[Suspect] = []
    while queue and len(seen) < _MOST_EXPRESSIONS:
        *_, value = heapq.heappop(queue)
        if (value.node, value.position) in seen:
            continue
        seen.add((value.node, value.position))
        kind, where = _cut_kind(value)
        if kind:
            seen_here = observed(value.file, where)
            found.append(Suspect(kind, value.file, where, value.distance, seen_here, value.behind))
            if seen_here or kind in ("no_grad", "constant", "checkpoint"):
                continue
            value = replace(value, behind=found[-1])
        for source in _sources(value):
            heapq.heappush(queue, (source.distance, next(order), source))
    return found


def _cut_kind(value: _Value) -> tuple[str | None, ast.expr]:
    node, name = value.node, last_name(value.node)
    if isinstance(node, ast.Call | ast.BinOp) and name not in SHAPE_ONLY and (off := no_grad_around(value.file, node)):
        return "no_grad", off
    kind = None
    if isinstance(node, ast.Call):
        receiver = last_name(node.func.value) if isinstance(node.func, ast.Attribute) else None
        returned = isinstance(value.file.parents.get(node), ast.Return | ast.IfExp | ast.Assign)
        if name in DETACHING or name == "state_dict" or (name == "float" and receiver is None):
            kind = "detach"
        elif name in DISCRETE or (name in _WITH_INDICES and value.position == 1):
            kind = "discrete"
        elif name in _CONSTANTS and returned and all(is_literal(argument) for argument in node.args):
            kind = "constant"
        elif name in REBUILDING or receiver in _NOT_DIFFERENTIABLE:
            kind = "rebuild"
        elif name == "checkpoint" and not is_constant(keyword(node, "use_reentrant"), False):
            kind = "checkpoint"
        elif name == "grad" and len(node.args) + len(node.keywords) > 1:
            kind = None if is_constant(keyword(node, "create_graph"), True) else "grad"
    elif isinstance(node, ast.Attribute):
        kind = {"data": "detach", "indices": "discrete", "grad": "grad"}.get(node.attr)
    elif isinstance(node, ast.Compare):
        kind = "discrete"
    return kind, node


def _sources(value: _Value) -> Iterator[_Value]:
    node = value.node
    if isinstance(node, ast.Call | ast.Attribute) and last_name(node) in SHAPE_ONLY:
        return
    if isinstance(node, ast.Name):
        yield from _definitions(value, node)
    elif isinstance(node, ast.Attribute):
        for file in remembered():
            for store in _stores(file, file.statements, node.attr):
                if isinstance(store.variable, ast.Attribute):
                    yield _stored(value, store, callers=())
        if last_name(node.value) != "self":
            yield value.step(node.value)
    elif isinstance(node, ast.Call):
        yield from _results(value, node)
    elif isinstance(node, ast.Subscript):
        index = node.slice.value if isinstance(node.slice, ast.Constant) else None
        yield value.step(node.value, 0, position=index if isinstance(index, int) else None)
    elif isinstance(node, ast.Tuple) and value.position is not None and value.position < len(node.elts):
        yield value.step(node.elts[value.position], 0)
    elif isinstance(node, ast.IfExp):
        yield from (value.step(branch, 0, position=value.position) for branch in (node.body, node.orelse))
    elif isinstance(node, Comprehension):
        yield value.step(node.value if isinstance(node, ast.DictComp) else node.elt, 0)
    else:
        yield from (value.step(part, 0) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))


def _results(value: _Value, call: ast.Call) -> Iterator[_Value]:
    functions = callees(value.file, call) if len(value.callers) < 12 else []
    for file, function in functions:
        for statement in file.statements_in(function):
            result = statement.value if isinstance(statement, ast.Return | ast.Expr) else None
            if isinstance(statement, ast.Expr):
                result = result.value if isinstance(result, ast.Yield) else None
            if result is not None:
                yield value.step(
                    result, file=file, callers=(*value.callers, (value.file, call)), position=value.position
                )
    if functions:
        return
    if isinstance(call.func, ast.Attribute):
        yield value.step(call.func.value, 0)
    # A loss function takes the prediction first; a cut in its target is usually meant.
    for position, argument in enumerate([*call.args, *(item.value for item in call.keywords)]):
        yield value.step(argument, 8 if position else 0)


def _stores(file: SourceFile, statements: list[ast.stmt], name: str) -> list[Store]:
    return [
        store for statement in statements for store in stores_in(file, statement) if last_name(store.variable) == name
    ]


def _stored(value: _Value, store: Store, **changes: Any) -> _Value:
    position = None
    if isinstance(store.statement, ast.Assign) and store.value is store.statement.value:
        whole = store.statement.targets[0]
        unpacked = isinstance(whole, ast.Tuple) and store.target in whole.elts
        position = whole.elts.index(store.target) if isinstance(whole, ast.Tuple) and unpacked else value.position
    return value.step(store.value, file=store.file, position=position, **changes)


def _definitions(value: _Value, name: ast.Name) -> Iterator[_Value]:
    file = value.file
    around = list(file.ancestors(name))
    for outer in around:
        loops = outer.generators if isinstance(outer, Comprehension) else [outer] if isinstance(outer, ast.For) else []
        for loop in loops:
            if any(last_name(target) == name.id for target in targets_of(loop)) and name not in ast.walk(loop.iter):
                yield value.step(_iterated(loop, name.id))
                if isinstance(loop, ast.comprehension):
                    return
    scopes: list[Scope] = [*(outer for outer in around if isinstance(outer, Function)), file.tree]
    for scope in scopes:
        stores = [s for s in _stores(file, file.statements_in(scope), name.id) if isinstance(s.variable, ast.Name)]
        reaching, complete = _reaching(file, stores, name, around) if scope is scopes[0] else (stores, False)
        yield from (_stored(value, store) for store in reaching)
        if complete:
            return
        if isinstance(scope, Function) and any(
            isinstance(a, ast.arg) and a.arg == name.id for a in ast.walk(scope.args)
        ):
            yield from _arguments(value, scope, name.id)
            return
        if stores:
            return
    for cell in reversed(file.namespace[: file.namespace.index(file)]):
        if stores := _stores(cell, cell.statements_in(cell.tree), name.id):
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


def _arguments(value: _Value, function: Function, name: str) -> Iterator[_Value]:
    calls = list(value.callers[-1:]) or [
        (file, node)
        for file in remembered()
        for node in file.parents
        if isinstance(node, ast.Call) and last_name(node) == function.name
    ]
    for file, call in calls:
        argument = parameters_of(function, call).get(name)
        if argument is not None:
            yield value.step(argument, 0, file=file, callers=value.callers[:-1], position=value.position)
