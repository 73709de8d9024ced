"""Edits that cut the history of a state which one step hands to the next."""

from __future__ import annotations

import ast
import re
from itertools import islice

from gradwhy.analysis.reuse import Reuse
from gradwhy.analysis.wording.advice import TRUNCATED
from gradwhy.model.evidence import calls_to
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.repair.operators.detach import detached_at_source, spelled_out, stored_parts, without_history
from gradwhy.repair.operators.ideas import Ideas, independently
from gradwhy.repair.operators.reset import episode_cleared, forgets, resets, resets_if_shuffled
from gradwhy.repair.operators.steps import backward_calls, blamed_store, ends_of_step, spellings
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.resolver import Store, may_assign, operands, reads
from gradwhy.source.stacks import statements_on
from gradwhy.source.syntax import block_of, brief, last_name, loops_around, without_subscripts
from gradwhy.source.workspace import Workspace

_CONSTANTS = "stored entries keep their values, and are constants to later steps"


def state_candidates(source: Workspace, reuse: Reuse) -> Ideas:
    """Every way to end the carrying of a state, likeliest first."""
    store = blamed_store(source, reuse)
    name = last_name(store.variable) if store else (reuse.variable or "").rpartition(".")[2]
    fills = store is not None and store.fills
    # No replay buffer keeps these.
    is_episode = store is not None and store.appends and re.search("log_?p|loss", name.lower())
    at_store = _at_store(source, reuse, store)
    return independently(
        _slips_mended(source, name),
        _moved_into_the_step(source, reuse, name),
        resets_if_shuffled(source, reuse, name),
        episode_cleared(source, reuse) if is_episode else (),
        at_store if fills else (),
        _after_the_step(source, reuse),
        _at_reads(source, reuse, name),
        _after_the_round(reuse, store) if store and not fills else (),
        () if fills else at_store,
        resets(source, reuse, name),
    )


def _cut(title: str, changes: list[Edit], effect: str = TRUNCATED) -> Candidate:
    return Candidate("detach", title, effect, changes, "fault", cuts=True)


def _after_the_step(source: Workspace, reuse: Reuse) -> Ideas:
    for file, backward in backward_calls(source, reuse):
        for anchor in ends_of_step(reuse, file, backward):
            for name in spellings(reuse, file, backward):
                code, imports = without_history(file, reuse.holder, name)
                if isinstance(file.scope_of(anchor), Function) and not may_assign(file, anchor, name):
                    continue
                change = edits.insert_after(file, anchor, [f"{name} = {code}"])
                yield _cut(f"detach `{name}` after line {anchor.end_lineno}", [change, *imports])


def _after_the_round(reuse: Reuse, store: Store) -> Ideas:
    """A detach at the end of the loop around the store, as a generator of states needs it."""
    if loops_around(store.file, store.statement):
        last, variable = block_of(store.file, store.statement)[-1], ast.unparse(store.variable)
        code, imports = without_history(store.file, reuse.holder, variable)
        change = edits.insert_after(store.file, last, [f"{variable} = {code}"])
        yield _cut(f"detach `{variable}` after line {last.end_lineno}", [change, *imports])


def _at_reads(source: Workspace, reuse: Reuse, name: str) -> Ideas:
    places = [*islice(statements_on(source, calls_to(reuse.used)), 3), *statements_on(source, (reuse.cause,))]
    for file, statement in dict.fromkeys(places):
        uses = [use for use in operands(file, statement) if last_name(without_subscripts(use)) == name]
        changes = []
        for use in uses:
            code, imports = without_history(file, reuse.holder, edits.text_of(file, use))
            plain = edits.call_on(file, use, "detach()")
            changes += plain if isinstance(use, ast.Subscript) else [edits.replace(file, use, code), *imports]
        if isinstance(statement, ast.AugAssign) and last_name(statement.target) == name:
            changes = [spelled_out(file, statement, ".detach()")]
        yield _cut(f"detach `{name}` where line {statement.lineno} reads it", changes)


def _at_store(source: Workspace, reuse: Reuse, store: Store | None) -> Ideas:
    if store is not None and not isinstance(store.statement, ast.AugAssign):
        file = store.file
        parts = [part for part in stored_parts(store.value) if not isinstance(file.parents[part], ast.Starred)]
        for part in parts[:5]:
            yield _cut(f"detach `{brief(part)}` as it is stored", edits.call_on(file, part, "detach()"), _CONSTANTS)
        if len(parts) > 1:
            everything = [edit for part in parts for edit in edits.call_on(file, part, "detach()")]
            yield _cut(f"detach all that line {store.statement.lineno} stores", everything, _CONSTANTS)
    for title, changes in detached_at_source(source, calls_to(reuse.made)):
        yield _cut(title, changes, _CONSTANTS)


def _slips_mended(source: Workspace, name: str) -> Ideas:
    """Candidates for an author who has tried to drop the history, and slipped."""
    for file in source.files:
        for statement in file.statements:
            call = getattr(statement, "value", None)
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == "detach":
                yield from _detach_kept(file, statement, edits.text_of(file, call.func.value), name)
            method = (
                statement.iter.func if isinstance(statement, ast.For) and isinstance(statement.iter, ast.Call) else None
            )
            if isinstance(method, ast.Attribute) and method.attr == "children":
                if any(forgets(file, part, name) for part in ast.walk(statement) if isinstance(part, ast.stmt)):
                    title = f"reach nested modules too on line {statement.lineno}"
                    change = edits.rename_attribute(file, method, "modules")
                    yield Candidate(
                        "detach", title, "they then forget as the others do", [change], "before-fault", True
                    )


def _detach_kept(file: SourceFile, statement: ast.stmt, tensor: str, name: str) -> Ideas:
    loop = file.parents[statement]
    each = isinstance(loop, ast.For) and ast.unparse(loop.target) == tensor
    if not any(last_name(part) == name for part in ast.walk(loop if each else statement)):
        return
    if each and (isinstance(statement, ast.Expr) or tensor in reads(file, statement)):
        title = f"detach `{tensor}` in place on line {statement.lineno}, where the copy was thrown away"
        yield _cut(title, [edits.replace(file, statement, f"{tensor}.detach_()")])
    elif isinstance(statement, ast.Expr):
        title = f"keep the result of `detach()` on line {statement.lineno}"
        yield _cut(title, edits.surround(file, statement, f"{tensor} = ", ""))


def _moved_into_the_step(source: Workspace, reuse: Reuse, name: str) -> Ideas:
    for file, backward in backward_calls(source, reuse):
        block = block_of(file, backward)
        for other in file.statements_in(file.scope_of(backward)):
            misplaced = other not in block and loops_around(file, other)
            is_call = isinstance(other, ast.Expr) and other.lineno > backward.lineno
            if misplaced and is_call and forgets(file, other, name):
                title = f"run `{brief(other)}` after every backward pass"
                changes = edits.move(file, [other], block[-1], after=True)
                yield Candidate("detach", title, TRUNCATED, changes, "before-fault", cuts=True)
