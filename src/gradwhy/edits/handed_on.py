"""The candidates for a state or a total that one round hands to the next."""

from __future__ import annotations

from gradwhy.edits.ideas import Ideas, independently
from gradwhy.edits.retain import as_pytorch_advises
from gradwhy.edits.totals import total_candidates
from gradwhy.edits.truncate import state_candidates
from gradwhy.queries.reuse import HandedOn
from gradwhy.source.workspace import Workspace


def handed_on_candidates(evidence: HandedOn, source: Workspace) -> Ideas:
    own = total_candidates if evidence.summed else state_candidates
    return independently(own(source, evidence.reuse), as_pytorch_advises(source, evidence.reuse.freed))
