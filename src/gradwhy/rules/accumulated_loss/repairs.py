"""Detach or reset the total, or run one backward pass after the loop."""

from __future__ import annotations

from gradwhy.analysis.reuse import HandedOn
from gradwhy.repair.operators.handed_on import handed_on_candidates
from gradwhy.repair.operators.ideas import Ideas
from gradwhy.source.workspace import Workspace


def candidates(evidence: HandedOn, source: Workspace) -> Ideas:
    return handed_on_candidates(evidence, source)
