"""The finding of `check`."""

from __future__ import annotations

import ast

from gradwhy.analysis.wording.cuts import CUT_LABELS, reconnect
from gradwhy.analysis.wording.proofs import label_at, occurrence_at
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import LossCut, Proof
from gradwhy.source.syntax import brief
from gradwhy.source.workspace import Workspace


def check(proof: Proof, source: Workspace) -> Finding | None:
    if not isinstance(proof, LossCut):
        return None
    cut, node = occurrence_at(source, proof.cut.at), proof.cut.at.node
    assert isinstance(node, ast.expr)
    finding = Finding("severed-graph", "error", f"`{brief(node, 48)}` cuts the loss off from the weights", cut.frame)
    finding.labels = [
        cut.label("cut", CUT_LABELS[proof.cut.kind]),
        label_at(source, proof.now.at, "needed", "reaches no parameter"),
    ]
    finding.helps = [reconnect(proof.cut.kind, node)]
    return finding
