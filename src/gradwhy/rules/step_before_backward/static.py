"""The finding of `check`."""

from __future__ import annotations

from gradwhy.analysis.wording.proofs import label_at, occurrence_at
from gradwhy.model.findings import Finding, Label
from gradwhy.model.proofs import Proof, WeightsChanged
from gradwhy.rules.step_before_backward import wording
from gradwhy.source.stacks import divergence, outside_models
from gradwhy.source.workspace import Workspace


def check(proof: Proof, source: Workspace) -> Finding | None:
    if not isinstance(proof, WeightsChanged):
        return None
    update, stack = occurrence_at(source, proof.spoiler.at), occurrence_at(source, proof.saver.at).stack
    cause, forward = update.frame, outside_models(stack, min(len(stack) - 1, divergence(stack, update.stack)))
    finding = Finding(wording.NAME, "error", wording.message("weights"), cause)
    finding.labels = [Label("saved", forward, "this forward pass saves the weights")]
    finding.labels += [label_at(source, proof.user.at, "used", "its result enters the loss here")] if proof.user else []
    finding.labels += [
        update.label("update", "overwrites them"),
        label_at(source, proof.now.at, "needed", "needs it again"),
    ]
    finding.helps = [wording.RECOMPUTE, wording.DELAY, wording.DETACH]
    return finding
