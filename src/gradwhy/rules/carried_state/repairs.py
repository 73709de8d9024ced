"""Detach or reset the state."""

from __future__ import annotations

from gradwhy.edits.handed_on import handed_on_candidates
from gradwhy.edits.ideas import Ideas
from gradwhy.queries.reuse import HandedOn
from gradwhy.source.workspace import Workspace


def candidates(evidence: HandedOn, source: Workspace) -> Ideas:
    return handed_on_candidates(evidence, source)
