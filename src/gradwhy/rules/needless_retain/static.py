"""The finding of `check`."""

from __future__ import annotations

from dataclasses import replace

from gradwhy.analysis.wording.proofs import occurrence_at
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import Proof, RetainUnused
from gradwhy.rules.needless_retain import wording
from gradwhy.source.workspace import Workspace


def check(proof: Proof, source: Workspace) -> Finding | None:
    if not isinstance(proof, RetainUnused):
        return None
    return replace(wording.needless(occurrence_at(source, proof.now.at)), helps=[wording.REMOVE])
