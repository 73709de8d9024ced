"""Edits that start a state, or the lists of an episode, afresh in each step."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from gradwhy.analysis.reuse import Reuse
from gradwhy.model.places import Frame
from gradwhy.model.repairs import Candidate
from gradwhy.repair.operators.ideas import Ideas
from gradwhy.repair.operators.steps import backward_calls, ends_of_step
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile, own_expressions
from gradwhy.source.resolver import all_stores, callees, is_self, is_visible, operands, reads, stores_in
from gradwhy.source.syntax import (
    Loop,
    calls_in,
    is_constant,
    is_simple,
    keyword,
    last_name,
    loops_around,
)
from gradwhy.source.torch_syntax import runs_backward
from gradwhy.source.workspace import Workspace

_FRESH = "each step starts from the initial state; right only if the batches are independent of each other"


def resets(source: Workspace, reuse: Reuse, name: str) -> Ideas:
    """Candidates that begin each round as the first one began."""
    for file, backward in backward_calls(source, reuse):
        loops = [loop for loop in loops_around(file, backward) if isinstance(loop, Loop)]
        if not loops:
            continue
        first, codes = loops[-1].body[0], []
        for earlier in reversed(file.statements_in(file.scope_of(backward))):
            if earlier.lineno < loops[-1].lineno and is_simple(earlier) and _is_fresh(file, earlier, name):
                codes.append(edits.code_of(file, [earlier], comments=False))
        owner = (reuse.subject or "").rpartition(".")[0]
        if owner and is_visible(file, backward, owner):
            codes += [[code] for code in _resets_of_owner(source, reuse.cause, owner, name)]
        for code in islice(filter(None, codes), 3):
            change = edits.insert_before(file, first, code)
            yield Candidate(
                "reset", f"reset `{name}` at the start of each step", _FRESH, [change], "before-fault", True
            )
        return


def resets_if_shuffled(source: Workspace, reuse: Reuse, name: str) -> Ideas:
    """The resets, if the loop draws its batches at random. Then no state can continue from one to the next."""
    for file, backward in backward_calls(source, reuse):
        loops = loops_around(file, backward)[-1:]
        sources = {read for loop in loops for read in reads(file, getattr(loop, "iter", loop))}
        for statement in file.statements:
            if any(ast.unparse(store.variable) in sources for store in stores_in(file, statement)):
                calls = (node for node in own_expressions(statement) if isinstance(node, ast.Call))
                if any(is_constant(keyword(c, "shuffle"), True) or last_name(c) == "randperm" for c in calls):
                    yield from resets(source, reuse, name)
                    return


def _is_fresh(file: SourceFile, statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, ast.Assign) and len(stores := stores_in(file, statement)) == 1:
        own = last_name(stores[0].variable) == name and not stores[0].fills
        return own and not any(read.rpartition(".")[2] == name for read in reads(file, statement))
    return isinstance(statement, ast.Expr) and forgets(file, statement, name)


def _resets_of_owner(source: Workspace, cause: Frame, owner: str, name: str) -> Iterator[str]:
    """What the class itself offers: a method that resets the attribute, or the call that `__init__` sets it from."""
    file, statement = source.file(cause.file), source.statement_at(cause)
    cls = file.class_of(statement) if statement else None
    for method in (node for node in cls.body if isinstance(node, Function)) if cls else ():
        for inner in method.body:
            if not (isinstance(inner, ast.Assign) and _is_fresh(file, inner, name)):
                continue
            names = [node for node in ast.walk(inner.value) if isinstance(node, ast.Name)]
            if method.name != "__init__" and len(method.args.args) - len(method.args.defaults) == 1:
                yield f"{owner}.{method.name}()"
            elif all(is_self(file, node) for node in names):
                value = edits.rewritten(file, inner.value, [edits.replace(file, node, owner) for node in names])
                yield f"{owner}.{name} = {ast.unparse(ast.parse(f'({value})'))}"


def forgets(file: SourceFile, statement: ast.stmt, name: str, depth: int = 2) -> bool:
    """Whether a statement, or a function that it calls, is there to detach, reset or empty `name`."""
    for call in calls_in(statement, "clear", "detach_", "zero_"):
        if isinstance(call.func, ast.Attribute) and last_name(call.func.value) == name:
            return True
    for store in stores_in(file, statement):
        if last_name(store.variable) == name and not store.fills:
            return not operands(file, store.value)
    value = statement.value if isinstance(statement, ast.Expr) else None
    functions = callees(file, value) if depth and isinstance(value, ast.Call) else []
    return any(
        function.name not in ("forward", "__init__")
        and not runs_backward(function)
        and any(forgets(other, inner, name, depth - 1) for inner in other.statements_in(function))
        for other, function in functions
    )


def episode_cleared(source: Workspace, reuse: Reuse) -> Ideas:
    """Candidates that empty all the lists of an episode. They run in parallel, and would otherwise not line up."""
    for file, backward in islice(backward_calls(source, reuse), 1):
        scope = file.statements_in(file.scope_of(backward))
        filled = {last_name(store.variable) for store in all_stores(source) if store.appends}
        inside = [s for s in scope if isinstance(file.scope_of(s), Function) or loops_around(file, s)]
        emptied = {last_name(s.variable) for statement in inside for s in stores_in(file, statement) if not s.fills}
        tidy = [s for s in inside if isinstance(s, ast.Delete) or calls_in(s, "clear")]
        emptied |= {last_name(node) for statement in tidy for node in ast.walk(statement)}
        readers = (s for s in inside if (s.lineno <= backward.lineno and is_simple(s)) or isinstance(s, ast.For))
        parts = (part for s in readers for part in _read_parts(file, s))
        lists = list(dict.fromkeys(ast.unparse(part) for part in parts if last_name(part) in filled - emptied))
        for anchor in ends_of_step(reuse, file, backward)[::-1] if lists else ():
            title = f"empty {' and '.join(f'`{name}`' for name in lists)} after line {anchor.end_lineno}"
            change = edits.insert_after(file, anchor, [f"{name}.clear()" for name in lists])
            yield Candidate(
                "detach", title, "each update then uses only its own episode", [change], "before-fault", True
            )


def _read_parts(file: SourceFile, statement: ast.stmt) -> Iterator[ast.expr]:
    """The variables that a statement reads, other than to append to them."""
    for node in own_expressions(statement):
        if isinstance(node, ast.Name | ast.Attribute) and last_name(file.parents[node]) != "append":
            yield node
