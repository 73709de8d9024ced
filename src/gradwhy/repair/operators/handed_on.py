"""The candidates for a state or a total that one round hands to the next."""

from __future__ import annotations

from gradwhy.analysis.reuse import HandedOn
from gradwhy.repair.operators.ideas import Ideas, independently
from gradwhy.repair.operators.retain import as_pytorch_advises
from gradwhy.repair.operators.totals import total_candidates
from gradwhy.repair.operators.truncate import state_candidates
from gradwhy.source.workspace import Workspace


def handed_on_candidates(evidence: HandedOn, source: Workspace) -> Ideas:
    own = total_candidates if evidence.summed else state_candidates
    return independently(own(source, evidence.reuse), as_pytorch_advises(source, evidence.reuse.freed))
