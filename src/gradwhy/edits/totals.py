"""Edits that keep a running total from giving the gradient of a term twice."""

from __future__ import annotations

import ast
from dataclasses import replace
from itertools import islice

from gradwhy.edits.containers import without_history
from gradwhy.edits.ideas import Ideas, in_words, independently, spelled
from gradwhy.edits.reset import as_at_first, episode_cleared
from gradwhy.edits.steps import backward_calls, blamed_store, ends_of_step, may_be_emptied, spellings
from gradwhy.model.evidence import calls_to
from gradwhy.model.repairs import Candidate
from gradwhy.queries.reuse import Reuse
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile, own_expressions
from gradwhy.source.resolver import Store, is_visible, operands, reads, stores_in
from gradwhy.source.stacks import Located, beside_on
from gradwhy.source.syntax import Loop, beside, block_of, last_name, loops_around, outwards
from gradwhy.source.trees import unparse
from gradwhy.source.workspace import Workspace
from gradwhy.wording import advice


def total_candidates(source: Workspace, reuse: Reuse) -> Ideas:
    store = blamed_store(source, reuse)
    words = in_words("reset", advice.reset_total(reuse.variable))
    if store is None:
        return words
    calls = list(islice(backward_calls(source, reuse), 3))
    renewals = as_at_first(source, reuse, last_name(store.variable)) if _has_slots(store) else ()
    return independently(
        _fresh_default(store),
        (replace(one, idea="reset", grounds="") for one in episode_cleared(source, reuse, store) if one.edits),
        _newest_only(reuse, store, calls),
        spelled("reset", renewals, advice.ONCE),
        *(_ended_each_step(reuse, store, *call) for call in calls),
        words,
        *(_once_after_the_loop(reuse, store, *call) for call in calls),
    )


def _has_slots(store: Store) -> bool:
    """Whether the terms are added to entries that must be there, as in `totals[name] += loss`."""
    return store.fills and not store.appends and store.accumulates


def _newest_only(reuse: Reuse, store: Store, calls: list[Located]) -> Ideas:
    """The candidate for a total on an object whose method adds to it once a step, as each layer of a network may."""
    file, statement = store.file, store.statement
    is_elsewhere = all(other.scope_of(backward) is not file.scope_of(statement) for other, backward in calls)
    is_once = not loops_around(file, statement) and not reuse.is_stored_in_a_loop
    if isinstance(statement, ast.AugAssign) and isinstance(statement.op, ast.Add) and is_elsewhere and is_once:
        name = edits.text_of(file, statement.target)
        changes = edits.unwrap(file, statement, statement.value, f"{name} = ")  # type: ignore[arg-type]
        is_guess = getattr(file.scope_of(statement), "name", "") not in ("forward", "training_step", "compute_loss")
        yield Candidate("reset", f"let `{name}` hold only the newest term", advice.ONCE, changes, is_guess=is_guess)


def _adding_beside(store: Store, file: SourceFile, backward: ast.stmt) -> ast.stmt | None:
    return beside(file, store.statement, backward) if file is store.file else None


def _ended_each_step(reuse: Reuse, store: Store, file: SourceFile, backward: ast.stmt) -> Ideas:
    adding, ends = _adding_beside(store, file, backward), ends_of_step(reuse, file, backward)
    for name in spellings(reuse, file, backward):
        names = [name, *(other for other in reuse.siblings if is_visible(file, backward, other))]
        code = [_emptied(store, one) for one in names]
        resets = [edits.insert_after(file, anchor, code) for anchor in ends[::-1]]
        if adding is not None and adding is not store.statement:
            same_call = calls_to(reuse.earlier) == calls_to(reuse.needed)
            resets.insert(len(resets) if same_call else 0, edits.insert_before(file, adding, code))
        title = f"start {' and '.join(f'`{one}`' for one in names)} afresh in each step"
        offers = [Candidate("reset", title, advice.ONCE, [edit], is_guess=_has_slots(store)) for edit in resets]
        detached, imports = without_history(file, reuse.layout, name)
        for anchor in (end for end in ends if not store.appends and not may_be_emptied(file, backward, end, name)):
            changes = [edits.insert_after(file, anchor, [f"{name} = {detached}"]), *imports]
            title = f"detach `{name}` after line {anchor.end_lineno}"
            candidate = Candidate("reset", title, _only_newest(file, backward, name), changes, is_guess=len(names) > 1)
            keeps_counting = adding is store.statement or _is_read_later(file, backward, name)
            offers.insert(0 if keeps_counting else len(offers), candidate)
        yield from offers


def _fresh_default(store: Store) -> Ideas:
    """The candidate for `def f(losses=[])`, which makes one list for all calls."""
    file, name = store.file, unparse(store.variable)
    scope = file.scope_of(store.statement)
    if not isinstance(scope, Function):
        return
    for argument, default in zip(reversed(scope.args.args), reversed(scope.args.defaults), strict=False):
        if argument.arg == name and isinstance(default, ast.List | ast.Dict):
            code = [f"{name} = {unparse(default)} if {name} is None else {name}"]
            first = scope.body[ast.get_docstring(scope) is not None]
            changes = [edits.replace(file, default, "None"), edits.insert_before(file, first, code)]
            yield Candidate("reset", f"give each call its own `{name}`", advice.ONCE, changes)


def _emptied(store: Store, name: str) -> str:
    if store.fills:
        return f"{name}.clear()"
    starts = [
        other.value
        for statement in store.file.statements
        for other in stores_in(store.file, statement)
        if unparse(other.target) == unparse(store.target) and not operands(store.file, other.value)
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
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div) and unparse(node.left) == name
        if statement.lineno <= backward.lineno
    ]
    scale = f", scaled by 1/{edits.atom(file, divisors[0])}" if divisors else ""
    return f"`{name}` goes on adding up, but only the newest batch contributes a gradient{scale}"


def _once_after_the_loop(reuse: Reuse, store: Store, file: SourceFile, backward: ast.stmt) -> Ideas:
    around = outwards(file, backward)
    update = beside_on(calls_to(reuse.update), file, backward)
    nested = len(around) > 2 and isinstance(around[1], Loop) and isinstance(around[2], Loop)
    if update and nested and _adding_beside(store, file, backward) is store.statement:
        title = f"run the backward pass and the update once, after the loop on line {around[1].lineno}"
        effect = "all its batches then contribute to one update, so there are far fewer updates"
        yield Candidate(
            "once",
            title,
            effect,
            when="if there should be one update for the whole loop",
            edits=edits.move(file, [backward, update], around[1], after=True),
            on_request=True,
        )
