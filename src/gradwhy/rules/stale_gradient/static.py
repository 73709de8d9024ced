"""The finding of `check`."""

from __future__ import annotations

from gradwhy.analysis.wording.proofs import label_at, occurrence_at
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import GradientsReused, Proof
from gradwhy.rules.stale_gradient import wording
from gradwhy.source.workspace import Workspace


def check(proof: Proof, source: Workspace) -> Finding | None:
    if not isinstance(proof, GradientsReused):
        return None
    update = occurrence_at(source, proof.now.at)
    message = "this update uses gradients that an earlier update has already used"
    finding = Finding(wording.NAME, "error", message, update.frame)
    finding.labels = [
        label_at(source, proof.backward.at, "backward", "adds to the gradients that are still there"),
        update.label("update", "uses those of earlier steps again"),
    ]
    finding.helps = [wording.CLEAR]
    return finding
