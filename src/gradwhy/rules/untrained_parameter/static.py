"""The finding of `check`."""

from __future__ import annotations

import ast

from gradwhy.analysis.wording.proofs import label_at, occurrence_at
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import LeafNotHeld, Proof
from gradwhy.model.words import quoted
from gradwhy.rules.untrained_parameter import wording
from gradwhy.source.resolver import stores_at
from gradwhy.source.workspace import Workspace


def check(proof: Proof, source: Workspace) -> Finding | None:
    if not isinstance(proof, LeafNotHeld):
        return None
    created = occurrence_at(source, proof.leaf.at)
    variable = next((ast.unparse(store.variable) for store in stores_at(source, created.frame)), None)
    message = f"{quoted(variable, 'this layer')} gets gradients, but nothing ever updates it"
    finding = Finding(wording.NAME, "warning", message, created.frame, variable)
    finding.labels = [created.label("created", "made here, and given to no optimizer")]
    finding.labels.append(label_at(source, proof.now.at, "backward", "computes those gradients"))
    finding.helps = [wording.train("give it to the optimizer"), wording.FREEZE]
    return finding
