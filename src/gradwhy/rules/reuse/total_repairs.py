"""Repairs for accumulated-loss."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from gradwhy.model.findings import Finding
from gradwhy.model.repairs import Candidate
from gradwhy.rules import mending
from gradwhy.rules.mending import stack_of
from gradwhy.rules.reuse.state_repairs import blamed_store, spellings, without_history
from gradwhy.source import edits
from gradwhy.source.dependence import beside, operands, outwards, reads, statements_on
from gradwhy.source.files import Function, SourceFile, own_expressions
from gradwhy.source.stores import Store, stores_in
from gradwhy.source.syntax import Loop, last_name, loops_around

_ONCE = "each term gives its gradient exactly once"


def accumulated(finding: Finding) -> Iterator[Candidate]:
    store = blamed_store(finding)
    if store is None:
        return
    yield from _fresh_default(store)
    needed, freed = stack_of(finding, "needed"), stack_of(finding, "freed", "entered")
    for file, backward in islice(statements_on(needed), 3):
        adding = beside(file, store.statement, backward) if file is store.file else None
        for name in spellings(finding, file, backward):
            ends = mending.ends_of_step(finding, file, backward)[::-1]
            code = _emptied(store, name)
            resets = [edits.insert_after(file, anchor, [code]) for anchor in ends]
            if adding is not None and adding is not store.statement:
                resets.insert(0 if freed != needed else len(resets), edits.insert_before(file, adding, [code]))
            offers = [
                Candidate("reset", f"start `{name}` afresh in each step", _ONCE, [e], "before-fault") for e in resets
            ]
            detached, imports = without_history(file, finding, name)
            for anchor in () if store.appends else ends[::-1]:
                changes = [edits.insert_after(file, anchor, [f"{name} = {detached}"]), *imports]
                title = f"detach `{name}` after line {anchor.end_lineno}"
                repair = Candidate("reset", title, _only_newest(file, backward, name), changes, "fault", cuts=True)
                keeps_counting = adding is store.statement or _is_read_later(file, backward, name)
                offers.insert(0 if keeps_counting else len(offers), repair)
            yield from offers
        if adding is store.statement:
            yield from _once_after_the_loop(finding, file, backward)


def _fresh_default(store: Store) -> Iterator[Candidate]:
    """`def f(losses=[])` makes one list for all calls."""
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
        if ast.unparse(other.target) == ast.unparse(store.target) and not operands(other.value)
        if not other.accumulates and last_name(other.value) != "detach"
    ]
    return f"{name} = {edits.text_of(store.file, starts[0]) if starts else '0.0'}"


def _is_read_later(file: SourceFile, backward: ast.stmt, name: str) -> bool:
    end = max((loop.end_lineno for loop in loops_around(file, backward)[-1:]), default=0)  # type: ignore[attr-defined]
    later = (s for s in file.statements_in(file.scope_of(backward)) if s.lineno > end)
    return any(name in reads(statement) for statement in later)


def _only_newest(file: SourceFile, backward: ast.stmt, name: str) -> str:
    divisors = [
        node.right
        for statement in edits.block_of(file, backward)
        for node in own_expressions(statement)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div) and ast.unparse(node.left) == name
        if statement.lineno <= backward.lineno
    ]
    scale = f", scaled by 1/{edits.atom(file, divisors[0])}" if divisors else ""
    return f"`{name}` keeps its value, but only the newest batch contributes a gradient{scale}"


def _once_after_the_loop(finding: Finding, file: SourceFile, backward: ast.stmt) -> Iterator[Candidate]:
    around = outwards(file, backward)
    update = mending.beside_on(stack_of(finding, "update"), file, backward)
    if update and len(around) > 2 and isinstance(around[1], Loop) and isinstance(around[2], Loop):
        title = f"run the backward pass and the update once, after the loop on line {around[1].lineno}"
        effect = "all its batches then contribute to one update, so there are far fewer updates"
        yield Candidate("once", title, effect, edits.move(file, [backward, update], around[1], after=True), "start")
