"""Detach the branch, or compute it under `no_grad`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from gradwhy.edits.detach import detached_at_source, detached_uses, is_used_as_a_tensor
from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.evidence import calls_to
from gradwhy.model.findings import Help
from gradwhy.rules.wasted_backward.branches import Wasted
from gradwhy.source import edits
from gradwhy.source.resolver import stores_at
from gradwhy.source.syntax import brief, last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Frame

_SKIPPED = "the backward pass then stops before that network"


def candidates(evidence: Wasted, source: Workspace) -> Ideas:
    made = evidence.made.frame
    names = {last_name(store.variable) for store in stores_at(source, made)}
    stacks = dict.fromkeys((calls_to(evidence.backward), calls_to(evidence.used)))
    at_uses = [way for stack in stacks for way in islice(detached_uses(source, names, stack), 3)]
    at_source = list(detached_at_source(source, (made,)))
    if evidence.is_inline:  # the rest of that line is trained
        ways = [*_call_detached(source, made), *(way._replace(is_guess=True) for way in (*at_source, *at_uses))]
    elif evidence.serves_another_loss:
        ways = [*at_uses, *(way._replace(is_guess=True) for way in at_source)]
    else:
        ways = [*sorted(at_source, key=lambda way: way.is_guess), *at_uses]
    words = Help("detach it where it enters this loss, or compute it under `with torch.no_grad():`", effect=_SKIPPED)
    return independently(spelled("skip", ways, _SKIPPED), in_words("skip", words))


def _call_detached(source: Workspace, made: Frame) -> Iterator[Spelling]:
    file = source.file(made.file)
    call = file.expression_at(made)
    if isinstance(call, ast.Call):
        title = f"detach `{brief(call, 40)}` on line {call.lineno}"
        yield Spelling(title, edits.call_on(file, call, "detach()"), not is_used_as_a_tensor(file, call))
