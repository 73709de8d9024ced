"""The repairs of the crash that `retain_graph=True` hides."""

from __future__ import annotations

from gradwhy.edits.handed_on import handed_on_candidates
from gradwhy.edits.ideas import Ideas
from gradwhy.rules.growing_graph.rule import Growth
from gradwhy.source.workspace import Workspace


def candidates(evidence: Growth, source: Workspace) -> Ideas:
    return handed_on_candidates(evidence.carrier, source)
