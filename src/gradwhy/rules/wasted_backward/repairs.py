"""Detach the branch, or compute it under `no_grad`. What is learnt stays the same."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from gradwhy.model.evidence import calls_to
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.repair.operators.detach import detached_at_source, detached_uses
from gradwhy.repair.operators.ideas import Ideas, independently
from gradwhy.rules.wasted_backward.branches import Wasted
from gradwhy.source.resolver import stores_at
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace


def candidates(evidence: Wasted, source: Workspace) -> Ideas:
    made = evidence.made.frame
    names = {last_name(store.variable) for store in stores_at(source, made)}
    at_uses = _skipping(islice(detached_uses(source, names, calls_to(evidence.backward)), 3))
    at_source = _skipping(detached_at_source(source, (made,)))
    return independently(at_source, at_uses) if evidence.is_inline else independently(at_uses, at_source)


def _skipping(ways: Iterable[tuple[str, list[Edit]]]) -> Ideas:
    for title, changes in ways:
        yield Candidate(
            "skip", title, "what is learnt stays the same, in less time and memory", changes, "end", cuts=True
        )
