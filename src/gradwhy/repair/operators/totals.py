"""Edits that keep a running total from giving the gradient of a term twice."""

from __future__ import annotations

import ast
from itertools import islice

from gradwhy.analysis.reuse import Reuse
from gradwhy.model.evidence import calls_to
from gradwhy.model.repairs import Candidate
from gradwhy.repair.operators.detach import without_history
from gradwhy.repair.operators.ideas import Ideas, independently
from gradwhy.repair.operators.steps import backward_calls, blamed_store, ends_of_step, spellings
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile, own_expressions
from gradwhy.source.resolver import Store, operands, reads, stores_in
from gradwhy.source.stacks import beside_on
from gradwhy.source.syntax import Loop, beside, block_of, last_name, loops_around, outwards
from gradwhy.source.workspace import Workspace

_ONCE = "each term gives its gradient exactly once"


def total_candidates(source: Workspace, reuse: Reuse) -> Ideas:
    store = blamed_store(source, reuse)
    if store is None:
        return independently()
    calls = islice(backward_calls(source, reuse), 3)
    ideas = [idea(reuse, store, *call) for call in calls for idea in (_ended_each_step, _once_after_the_loop)]
    return independently(_fresh_default(store), *ideas)


def _adding_beside(store: Store, file: SourceFile, backward: ast.stmt) -> ast.stmt | None:
    return beside(file, store.statement, backward) if file is store.file else None


def _ended_each_step(reuse: Reuse, store: Store, file: SourceFile, backward: ast.stmt) -> Ideas:
    adding, ends = _adding_beside(store, file, backward), ends_of_step(reuse, file, backward)
    for name in spellings(reuse, file, backward):
        code = _emptied(store, name)
        resets = [edits.insert_after(file, anchor, [code]) for anchor in ends[::-1]]
        if adding is not None and adding is not store.statement:
            same_call = calls_to(reuse.earlier) == calls_to(reuse.needed)
            resets.insert(len(resets) if same_call else 0, edits.insert_before(file, adding, [code]))
        offers = [Candidate("reset", f"start `{name}` afresh in each step", _ONCE, [e], "before-fault") for e in resets]
        detached, imports = without_history(file, reuse.holder, name)
        for anchor in () if store.appends else ends:
            changes = [edits.insert_after(file, anchor, [f"{name} = {detached}"]), *imports]
            title = f"detach `{name}` after line {anchor.end_lineno}"
            candidate = Candidate("reset", title, _only_newest(file, backward, name), changes, "fault", cuts=True)
            keeps_counting = adding is store.statement or _is_read_later(file, backward, name)
            offers.insert(0 if keeps_counting else len(offers), candidate)
        yield from offers


def _fresh_default(store: Store) -> Ideas:
    """The candidate for `def f(losses=[])`, which makes one list for all calls."""
    file, name = store.file, ast.unparse(store.variable)
    scope = file.scope_of(store.statement)
    if not isinstance(scope, Function):
        return
    for argument, default in zip(reversed(scope.args.args), reversed(scope.args.defaults), strict=False):
        if argument.arg == name and isinstance(default, ast.List | ast.Dict):
            code = [f"{name} = {ast.unparse(default)} if {name} is None else {name}"]
            first = scope.body[ast.get_docstring(scope) is not None]
            changes = [edits.replace(file, default, "None"), edits.insert_before(file, first, code)]
            yield Candidate("reset", f"give each call its own `{name}`", _ONCE, changes, "before-fault")


def _emptied(store: Store, name: str) -> str:
    if store.fills:
        return f"{name}.clear()"
    starts = [
        other.value
        for statement in store.file.statements
        for other in stores_in(store.file, statement)
        if ast.unparse(other.target) == ast.unparse(store.target) and not operands(store.file, other.value)
        if not other.accumulates and last_name(other.value) != "detach"
    ]
    return f"{name} = {edits.text_of(store.file, starts[0]) if starts else '0.0'}"


def _is_read_later(file: SourceFile, backward: ast.stmt, name: str) -> bool:
    end = max((loop.end_lineno for loop in loops_around(file, backward)[-1:]), default=0)  # type: ignore[attr-defined]
    later = (s for s in file.statements_in(file.scope_of(backward)) if s.lineno > end)
    return any(name in reads(file, statement) for statement in later)


def _only_newest(file: SourceFile, backward: ast.stmt, name: str) -> str:
    divisors = [
        node.right
        for statement in block_of(file, backward)
        for node in own_expressions(statement)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div) and ast.unparse(node.left) == name
        if statement.lineno <= backward.lineno
    ]
    scale = f", scaled by 1/{edits.atom(file, divisors[0])}" if divisors else ""
    return f"`{name}` keeps its value, but only the newest batch contributes a gradient{scale}"


def _once_after_the_loop(reuse: Reuse, store: Store, file: SourceFile, backward: ast.stmt) -> Ideas:
    around = outwards(file, backward)
    update = beside_on(calls_to(reuse.update), file, backward)
    nested = len(around) > 2 and isinstance(around[1], Loop) and isinstance(around[2], Loop)
    if update and nested and _adding_beside(store, file, backward) is store.statement:
        title = f"run the backward pass and the update once, after the loop on line {around[1].lineno}"
        effect = "all its batches then contribute to one update, so there are far fewer updates"
        yield Candidate("once", title, effect, edits.move(file, [backward, update], around[1], after=True), "start")
