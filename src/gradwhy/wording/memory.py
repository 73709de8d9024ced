"""Say how much memory graphs hold, and who holds them."""

from __future__ import annotations

from collections.abc import Sequence

from gradwhy.model.evidence import Occurrence
from gradwhy.model.findings import Finding, Label
from gradwhy.model.words import megabytes, plural
from gradwhy.source.resolver import is_shared
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import RetainedGraphs

_MOST_HOARDS = 4


def as_megabytes(size: float) -> float:
    """For JSON."""
    return round(size / 1e6, 6)


def add_account(finding: Finding, retained_graphs: Sequence[RetainedGraphs]) -> None:
    """Tell which graphs were alive when memory ran out."""
    heavy = [retained for retained in retained_graphs if retained.size][:_MOST_HOARDS]
    parts = [
        f"`{retained.variable}`, {megabytes(retained.size)} in {plural(retained.graphs, 'graph')}" for retained in heavy
    ]
    finding.notes.append(
        f"when memory ran out, these held saved tensors, some perhaps the same ones: {'; '.join(parts)}"
        if parts[1:]
        else f"when memory ran out, one variable held saved tensors: {parts[0]}"
        if parts
        else "when memory ran out, no variable that could be searched held a graph with saved tensors"
    )
    finding.evidence["alive"] = [
        {
            "holder": retained.variable,
            "graphs": retained.graphs,
            "nodes": retained.nodes,
            "megabytes": as_megabytes(retained.size),
        }
        for retained in heavy
    ]


def caller_of(source: Workspace, place: Occurrence | None, role: str) -> list[Label]:
    """The label for the call of a helper that has several callers, such as a meter."""
    if place is None or len(place.stack) < 2 or place.stack[-1][:2] != place.frame[:2]:
        return []
    file, statement = source.file(place.frame.file), source.statement_at(place.frame)
    if statement is None or place.frame.function.endswith(("forward", ">")) or not is_shared(file, statement):
        return []
    return [Label(f"{role}-caller", place.stack[-2], "called from here", None, place.stack)]
