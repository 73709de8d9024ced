"""The commonest mistake in a notebook: running a cell with `backward()` twice."""

from __future__ import annotations

from gradwhy.model.evidence import Occurrence, calls_to
from gradwhy.model.findings import Finding, Help
from gradwhy.model.words import line_of, quoted
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import cell_of


def first_run(source: Workspace, freed: Occurrence | None, needed: Occurrence) -> str | None:
    """The path of the cell that freed the graph, if the cell that needed it has the same text."""
    if freed is None:
        return None
    first, second = (calls_to(occurrence)[0].file for occurrence in (freed, needed))
    is_rerun = first != second and cell_of(first)[1] is not None
    return first if is_rerun and source.file(first).text.strip() == source.file(second).text.strip() else None


def as_rerun(finding: Finding, first: str | None, made: Occurrence | None, needed: Occurrence) -> Finding:
    """The finding, told anew if the cell `first` was run again."""
    if first is None:
        return finding
    name = quoted(finding.variable, "the loss")
    finding.message = f"this cell was run twice, and its first run (cell {cell_of(first)[1]}) freed the graph of {name}"
    finding.notes = ["retain_graph=True is not the repair: every run would add the same old gradients again"]
    if made and made.frame.file == first:
        finding.helps = [Help(f"detach {name} at the end of the cell, or reset it at the start")]
    else:
        where = f" ({line_of(made.frame, needed.frame)})" if made else ""
        finding.helps = [Help(f"compute {name} again first{where}; best, move the forward pass into this cell")]
    finding.evidence |= {"cell_run_twice": True, "retain_graph_is_right": False}
    return finding
