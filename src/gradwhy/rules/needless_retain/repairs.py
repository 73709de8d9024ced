"""Remove `retain_graph=True`, or make it conditional."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from gradwhy.edits.ideas import Ideas, in_words, independently
from gradwhy.edits.retain import retain_conditions, retained
from gradwhy.model.evidence import calls_to
from gradwhy.model.findings import Help
from gradwhy.model.repairs import Candidate
from gradwhy.rules.needless_retain.rule import Retains
from gradwhy.source.files import SourceFile
from gradwhy.source.stacks import call_at, calls_not_run, innermost
from gradwhy.source.syntax import calls_in
from gradwhy.source.torch_syntax import BACKWARD_CALLS
from gradwhy.source.workspace import Workspace

_FREED = "the backward pass then frees its graph"
_REMOVE = Help("remove `retain_graph=True`, unless a later pass needs this graph", effect=_FREED)
_CONDITION = Help("pass `retain_graph=` a condition that holds only when another pass follows")


def candidates(evidence: Retains, source: Workspace) -> Ideas:
    place = innermost(source, calls_to(evidence.call))
    if place is None:
        return independently()
    may_be_needed = bool(evidence.needed) or any(calls_not_run(source, evidence.calls_seen))
    return independently(
        _set_to(_conditions(evidence, *place), evidence, *place),
        _set_to([(None, may_be_needed)], evidence, *place),
        in_words("free", _CONDITION if evidence.needed else _REMOVE),
    )


def _conditions(evidence: Retains, file: SourceFile, statement: ast.stmt) -> Iterator[tuple[str, bool]]:
    """The conditions under which a later call, or a later round of this one, needs the graph."""
    stack = calls_to(evidence.call)
    scope = file.statements_in(file.scope_of(statement))
    later = next((s for s in scope if s.lineno > statement.lineno and calls_in(s, *BACKWARD_CALLS)), None)
    if later is not None:
        yield from retain_conditions(file.workspace, stack, (*stack[:-1], file.frame_of(later)))
    if evidence.needed:
        yield from retain_conditions(file.workspace, stack, stack)


def _set_to(
    values: Iterable[tuple[str | None, bool]], evidence: Retains, file: SourceFile, statement: ast.stmt
) -> Ideas:
    call = call_at(file.workspace, evidence.call.frame, *BACKWARD_CALLS)
    for value, is_guess in values:
        title = f"pass `retain_graph={value}`" if value else "remove `retain_graph=True`"
        yield Candidate(
            "free", f"{title} on line {statement.lineno}", _FREED, retained(file, call, value), is_guess=is_guess
        )
