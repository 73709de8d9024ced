"""The finding of `check`."""

from __future__ import annotations

from gradwhy.analysis.wording.proofs import forward_call_at, frame_at, spoiling_labels
from gradwhy.model.findings import Finding, Help
from gradwhy.model.proofs import Proof, SharedForward
from gradwhy.model.words import line_of
from gradwhy.rules.shared_graph import wording
from gradwhy.source.workspace import Workspace


def check(proof: Proof, source: Workspace) -> Finding | None:
    if not isinstance(proof, SharedForward):
        return None
    cause = frame_at(source, proof.spoiler.at)
    finding = Finding(wording.NAME, "error", wording.message(proof.variable), cause, proof.variable)
    finding.labels = [forward_call_at(source, proof.made).label("made", "both passes need this")]
    finding.labels += spoiling_labels(source, proof.spoiler, proof.now)
    finding.helps = [wording.detach_in_one(proof.variable)]
    if not proof.stepped:
        where = line_of(cause, cause)
        finding.helps.append(Help(f"if both should, pass `retain_graph=True` on {where}, or add the losses"))
    return finding
