"""Explain an error from before recording began, by following the cells that ran."""

from __future__ import annotations

from collections.abc import Callable

from gradwhy.engine.proven import Rules, findings_of
from gradwhy.model.evidence import Occurrence
from gradwhy.model.findings import Finding, Help
from gradwhy.rules.unexplained import unexplained
from gradwhy.source.workspace import Workspace
from gradwhy.symbolic.exploring import Followed, follow
from gradwhy.symbolic.project import Project
from gradwhy.trace.events import Crash
from gradwhy.trace.places import cell_of
from gradwhy.wording.reruns import as_rerun, first_run


def causes_in_source(crash: Crash, source: Workspace, explains: Callable[[str, Crash], bool]) -> list[Finding]:
    """The findings of `check` that end where the error was raised; else one that says what to do."""
    failed = crash.site.stack[0].file
    cells = [
        cell for cell in source.file(failed).namespace if (cell_of(cell.path)[1] or 0) <= (cell_of(failed)[1] or 0)
    ]
    followed = Followed()
    follow(cells, Project(lambda path: None), Rules(source), followed)
    found = [
        _as_rerun(finding, source)
        for finding, _ in findings_of(followed, source, {})
        if any(label.frame[:2] == crash.site.frame[:2] for label in finding.labels)
        and explains(finding.rule, crash)
        and "condition" not in finding.evidence
    ]
    for finding in found:
        finding.notes.append("gradwhy was loaded after the error, so this comes from the source, not from the run")
    if not found:
        found = [unexplained(crash)]
        found[0].helps = [Help("gradwhy was loaded after the error; run the cells again, from where the model is made")]
    return found


def _as_rerun(finding: Finding, source: Workspace) -> Finding:
    """Where the first pass was an earlier run of the same cell, which uses what a cell before it has made."""
    labels = (finding.label(role) for role in ("made", "freed", "needed"))
    made, freed, needed = (Occurrence(label.frame, label.stack) if label else None for label in labels)
    return as_rerun(finding, first_run(source, freed, needed), made, needed) if made and needed else finding
