"""The finding of `check`."""

from __future__ import annotations

from gradwhy.analysis.wording.proofs import forward_call_at, label_at, spoiling_labels
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import Proof, ValueMadeOnce
from gradwhy.model.words import quoted
from gradwhy.rules.stale_precompute import wording
from gradwhy.source.workspace import Workspace


def check(proof: Proof, source: Workspace) -> Finding | None:
    if not isinstance(proof, ValueMadeOnce):
        return None
    made, name = forward_call_at(source, proof.made), quoted(proof.variable)
    finding = Finding(wording.NAME, "error", wording.message(name), made.frame, proof.variable)
    finding.labels = [
        made.label("made", "computed here, once"),
        label_at(source, proof.user.at, "used", "used in every step"),
        *spoiling_labels(source, proof.spoiler, proof.now),
    ]
    finding.helps = [wording.recompute(name), wording.freeze(name)]
    return finding
