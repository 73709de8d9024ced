"""The findings of `check`."""

from __future__ import annotations

import ast

from gradwhy.analysis.wording.proofs import label_at, occurrence_at
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import LeafWritten, Proof, SavedOverwritten
from gradwhy.model.words import quoted
from gradwhy.rules.inplace_write import wording
from gradwhy.source.resolver import written_by
from gradwhy.source.workspace import Workspace


def check(proof: Proof, source: Workspace) -> Finding | None:
    if not isinstance(proof, SavedOverwritten | LeafWritten):
        return None
    write = occurrence_at(source, (proof.write if isinstance(proof, SavedOverwritten) else proof.now).at)
    file, statement = source.file(write.frame.file), source.statement_at(write.frame)
    target = written_by(file, statement)
    variable = ast.unparse(target) if target else None
    finding = Finding(wording.NAME, "error", wording.message(variable), write.frame, variable)
    finding.labels = [write.label("write", "overwritten here")]
    if isinstance(proof, LeafWritten):
        what = "a leaf, or a view of one, that requires a gradient"
        finding.message = f"this changes {quoted(variable)} in place, which is {what}"
        finding.helps = [wording.HIDE_IT, wording.IN_FORWARD]
    else:
        finding.labels.append(label_at(source, proof.saver.at, "saved", "this saves the tensor for the backward pass"))
        finding.labels.append(label_at(source, proof.now.at, "needed", "needs it"))
        finding.helps = [wording.NEW_TENSOR]
    return finding
