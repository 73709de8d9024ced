"""The commonest mistake in a notebook: running a cell with `backward()` twice."""

from __future__ import annotations

from gradwhy.model.findings import Finding, Help
from gradwhy.model.places import cell_of
from gradwhy.rules import phrases
from gradwhy.source.files import load


def retell(finding: Finding) -> None:
    freed, needed = finding.label("freed"), finding.label("needed")
    if freed is None or needed is None or finding.rule not in ("shared-graph", "stale-precompute"):
        return
    first, second = ((label.stack or (label.frame,))[0].file for label in (freed, needed))
    if first == second or cell_of(first)[1] is None or load(first).text.strip() != load(second).text.strip():
        return
    name = phrases.quoted(finding.variable, "the loss")
    finding.message = f"this cell was run twice, and its first run (cell {cell_of(first)[1]}) freed the graph of {name}"
    finding.notes = ["retain_graph=True is not the repair: every run would add the same old gradients again"]
    made = finding.label("made")
    if made and made.frame.file == first:
        finding.helps = [Help(f"detach {name} at the end of the cell, or reset it at the start")]
    else:
        where = f" ({phrases.line(made.frame, needed.frame)})" if made else ""
        finding.helps = [Help(f"compute {name} again first{where}; best, move the forward pass into this cell")]
    finding.evidence |= {"cell_run_twice": True, "retain_graph_is_right": False}
