"""Explain an error from before recording began, by following the source that ran."""

from __future__ import annotations

from gradwhy.model.facts import Crash
from gradwhy.model.findings import FAMILIES, Finding, Help
from gradwhy.model.places import cell_of
from gradwhy.rules import crashes
from gradwhy.rules.reuse import rerun
from gradwhy.source.files import load
from gradwhy.symbolic.interpreter import Interpreter

_FAMILIES = {"freed": ("reuse",), "overwritten": ("reuse", "overwrite"), "no-graph": ("flow",)}


def explain(crash: Crash) -> list[Finding]:
    if crash.kind == "illegal-write" or not crash.site.stack:
        return crashes.explain(crash)
    failed = crash.site.stack[0].file
    cells = [cell for cell in load(failed).namespace if (cell_of(cell.path)[1] or 0) <= (cell_of(failed)[1] or 0)]
    found: list[Finding] = []
    Interpreter(lambda path: None, found).follow(cells)
    found = [
        finding
        for finding in found
        if FAMILIES[finding.rule] in _FAMILIES.get(crash.kind, ())
        and (needed := finding.label("needed"))
        and needed.frame[:2] == crash.site.frame[:2]
    ]
    for finding in found:
        rerun.retell(finding)
        finding.notes.append("gradwhy was loaded after the error, so this comes from the source, not from the run")
    if not found:
        found = [crashes.unexplained(crash)]
        found[0].helps = [Help("gradwhy was loaded after the error; run the cells again, from where the model is made")]
    return found
