"""Explain an error from before recording began, by following the cells that ran."""

from __future__ import annotations

from collections.abc import Callable

from gradwhy.analysis.wording.proofs import forward_call_at, frame_at, occurrence_at
from gradwhy.analysis.wording.reruns import as_rerun, first_run
from gradwhy.model.events import Crash
from gradwhy.model.findings import Finding, Help
from gradwhy.model.places import cell_of
from gradwhy.model.proofs import LossKept, Proof, SharedForward, ValueMadeOnce
from gradwhy.rules import registry
from gradwhy.rules.unexplained import unexplained
from gradwhy.source.workspace import Workspace
from gradwhy.symbolic.interpreter import Interpreter


def causes_in_source(crash: Crash, source: Workspace, explains: Callable[[str, Crash], bool]) -> list[Finding]:
    """The findings of `check` that end where the error was raised; else one that says what to do."""
    failed = crash.site.stack[0].file
    cells = [
        cell for cell in source.file(failed).namespace if (cell_of(cell.path)[1] or 0) <= (cell_of(failed)[1] or 0)
    ]
    proofs: list[Proof] = []
    Interpreter(lambda path: None, proofs).follow(cells)
    found = [
        _as_rerun(finding, proof, source)
        for proof in proofs
        if not isinstance(proof, LossKept) and frame_at(source, proof.now.at)[:2] == crash.site.frame[:2]
        for finding in registry.findings_of(proof, source)
        if explains(finding.rule, crash)
    ]
    for finding in found:
        finding.notes.append("gradwhy was loaded after the error, so this comes from the source, not from the run")
    if not found:
        found = [unexplained(crash)]
        found[0].helps = [Help("gradwhy was loaded after the error; run the cells again, from where the model is made")]
    return found


def _as_rerun(finding: Finding, proof: Proof, source: Workspace) -> Finding:
    if not isinstance(proof, ValueMadeOnce | SharedForward) or proof.spoiler.kind != "pass":
        return finding
    needed = occurrence_at(source, proof.now.at)
    first = first_run(source, occurrence_at(source, proof.spoiler.at), needed)
    return as_rerun(finding, first, forward_call_at(source, proof.made), needed)
