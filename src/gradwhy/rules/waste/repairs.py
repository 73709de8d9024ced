"""Repairs that leave the training as it is: held-graph, needless-retain and wasted-backward."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from gradwhy.model.findings import Finding
from gradwhy.model.repairs import Candidate
from gradwhy.rules import mending, retaining
from gradwhy.rules.mending import stack_of
from gradwhy.source import edits
from gradwhy.source.dependence import calls_in, operands, statements_on
from gradwhy.source.stores import stores_at
from gradwhy.source.syntax import Loop, brief, call_at, last_name, loops_around, without_subscripts

_FREED = "what is learnt stays the same, and each graph is freed after its step"
_LESS = "what is learnt stays the same, in less time and memory"


def held(finding: Finding) -> Iterator[Candidate]:
    for file, made in islice(statements_on((label.frame,) if (label := finding.label("made")) else ()), 1):
        loop = loops_around(file, made)[-1] if loops_around(file, made) else made
        trains = any(isinstance(node, ast.Call) and last_name(node) == "backward" for node in ast.walk(loop))
        if isinstance(loop, Loop) and not trains:
            title = f"run the loop on line {loop.lineno} under `no_grad`"
            yield Candidate("release", title, _LESS, mending.under_no_grad(file, loop), "end")
    for store in stores_at(finding.cause)[:1]:
        file, own = store.file, last_name(store.variable)
        parts = operands(store.value) if store.accumulates else mending.stored_parts(store.value)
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
        for source, call in mending.calls_of(file.scope_of(store.statement)):
            for use in islice(operands(ast.Tuple(call.args, ast.Load())), 2):
                title = f"pass `{brief(use)}.detach()` on line {use.lineno}"
                yield Candidate("release", title, _FREED, edits.call_on(source, use, "detach()"), "end")
        title = f"run line {store.statement.lineno} under `no_grad`"
        yield Candidate("release", title, _FREED, mending.under_no_grad(file, store.statement), "end")


def needless(finding: Finding) -> Iterator[Candidate]:
    stack = stack_of(finding, "retained")
    effect = "what is learnt stays the same, and the backward pass frees the memory"
    for file, statement in islice(statements_on(stack), 1):
        call = call_at(finding.cause, "backward", "grad")
        later = [
            other
            for other in file.statements_in(file.scope_of(statement))
            if other.lineno > statement.lineno and calls_in(other, "backward", "grad")
        ]
        following = (*stack[:-1], file.frame_of(later[0])) if later else stack
        values = list(retaining.retain_conditions(stack, following))
        if following is not stack and finding.evidence["needed_calls"]:
            values += retaining.retain_conditions(stack, stack)
        in_loop = following is stack and not finding.evidence["needed_calls"]
        for value in [None] if in_loop else [*values, None]:
            title = f"pass `retain_graph={value}`" if value else "remove `retain_graph=True`"
            changes = retaining.retained(file, call, value)
            yield Candidate("free", f"{title} on line {statement.lineno}", effect, changes, "end")


def wasted(finding: Finding) -> Iterator[Candidate]:
    names = {last_name(store.variable) for store in stores_at(finding.cause)}
    at_uses = list(islice(mending.detached_uses(names, stack_of(finding, "backward")), 3))
    at_source = list(mending.detached_at_source((finding.cause,)))
    used = finding.label("used")
    inline = used is None or used.frame.line == finding.cause.line
    for title, changes in [*at_source, *at_uses] if inline else [*at_uses, *at_source]:
        yield Candidate("skip", title, _LESS, changes, "end", cuts=True)
