"""The finding of `check`."""

from __future__ import annotations

from gradwhy.analysis.wording.proofs import describe_kept, label_at
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import KeptValue, Proof
from gradwhy.rules.growing_graph import wording
from gradwhy.source.workspace import Workspace


def check(proof: Proof, source: Workspace) -> Finding | None:
    if not isinstance(proof, KeptValue) or proof.spoiler:
        return None
    finding = wording.as_growth(describe_kept(wording.NAME, proof, source))
    finding.labels.append(label_at(source, proof.now.at, "needed", "retains the graph, and goes through all of it"))
    return finding
