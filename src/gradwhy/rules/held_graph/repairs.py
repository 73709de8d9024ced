"""Keep the values without their graphs. What is learnt stays the same."""

from __future__ import annotations

import ast

from gradwhy.model.evidence import Occurrence
from gradwhy.model.repairs import Candidate
from gradwhy.repair.operators.detach import stored_parts, under_no_grad
from gradwhy.repair.operators.ideas import Ideas, independently
from gradwhy.rules.held_graph.piles import Held
from gradwhy.source import edits
from gradwhy.source.files import Function
from gradwhy.source.resolver import Store, callers, operands, store_at
from gradwhy.source.stacks import innermost
from gradwhy.source.syntax import Loop, brief, last_name, loops_around, without_subscripts
from gradwhy.source.torch_syntax import runs_backward
from gradwhy.source.workspace import Workspace

_FREED = "what is learnt stays the same, and each graph is freed after its step"


def candidates(evidence: Held, source: Workspace) -> Ideas:
    store = store_at(source, evidence.stored.frame)
    at_store = (idea(store) for idea in (_values_stored, _values_passed, _stored_without_grad) if store)
    return independently(_loop_without_grad(source, evidence.made), *at_store)


def _loop_without_grad(source: Workspace, made: Occurrence | None) -> Ideas:
    if made is not None and (place := innermost(source, (made.frame,))):
        loop = next(iter(reversed(loops_around(*place))), place[1])
        if isinstance(loop, Loop) and not runs_backward(loop):
            title, effect = (
                f"run the loop on line {loop.lineno} under `no_grad`",
                "what is learnt stays the same, in less time and memory",
            )
            yield Candidate("release", title, effect, under_no_grad(place[0], loop), "end")


def _values_stored(store: Store) -> Ideas:
    file, own = store.file, last_name(store.variable)
    parts = operands(file, store.value) if store.accumulates else stored_parts(store.value)
    parts = [part for part in parts if last_name(without_subscripts(part)) != own]
    if isinstance(store.statement, ast.AugAssign) and isinstance(store.value, ast.Call):
        parts.insert(0, store.value)
    for part in parts[:4]:
        if "loss" in last_name(part).lower() and isinstance(part, ast.Name):
            changes = edits.call_on(file, part, "item()")
            yield Candidate("release", f"store `{brief(part)}.item()`", _FREED, changes, "end", needs_end=True)
        yield Candidate(
            "release", f"store `{brief(part)}.detach()`", _FREED, edits.call_on(file, part, "detach()"), "end"
        )
    if len(parts) > 1:
        changes = [edit for part in parts for edit in edits.call_on(file, part, "detach()")]
        yield Candidate("release", f"detach all that line {store.statement.lineno} stores", _FREED, changes, "end")


def _values_passed(store: Store) -> Ideas:
    scope = store.file.scope_of(store.statement)
    for file, call in callers(store.file.workspace, scope) if isinstance(scope, Function) else ():
        for use in operands(file, ast.Tuple(call.args, ast.Load()))[:2]:
            title = f"pass `{brief(use)}.detach()` on line {use.lineno}"
            yield Candidate("release", title, _FREED, edits.call_on(file, use, "detach()"), "end")


def _stored_without_grad(store: Store) -> Ideas:
    title = f"run line {store.statement.lineno} under `no_grad`"
    yield Candidate("release", title, _FREED, under_no_grad(store.file, store.statement), "end")
