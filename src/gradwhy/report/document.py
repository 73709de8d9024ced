"""Findings as JSON, schema 1."""

from __future__ import annotations

import json
import math
from dataclasses import asdict
from typing import Any

from gradwhy.model.findings import Finding, Help, Summary
from gradwhy.model.gradient_map import Cause, GradientMap
from gradwhy.model.version import __version__
from gradwhy.report.folding import Row
from gradwhy.report.terminal import columns_of
from gradwhy.report.text import short_path
from gradwhy.source.workspace import Workspace
from gradwhy.trace.measurements import Norm
from gradwhy.trace.places import Frame, cell_of

SCHEMA = 1


def location(frame: Frame, source: Workspace) -> dict[str, Any]:
    first, last = columns_of(frame, source)
    return {
        **_file_of(frame.file),
        "line": frame.line,
        "column": first + 1,
        "end_column": last + 1,
        "function": frame.function,
    }


def _file_of(path: str) -> dict[str, Any]:
    file, cell = cell_of(path)
    return {"file": file and short_path(file), **({} if cell is None else {"cell": cell})}


def _help_document(advice: Help) -> dict[str, Any]:
    edits = [
        _file_of(edit.file) | {key: getattr(edit, key) for key in ("line", "column", "end_line", "end_column", "text")}
        for edit in advice.edits
    ]
    return {"text": advice.text, "code": advice.code, "effect": advice.effect, "edits": edits}


def finding_document(finding: Finding, source: Workspace) -> dict[str, Any]:
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "message": finding.message,
        "variable": finding.variable,
        "count": finding.count,
        "cause": location(finding.cause, source),
        "related": [
            {"role": label.role, **location(label.frame, source), "step": label.step, "message": label.text}
            for label in finding.labels
        ],
        "notes": finding.notes,
        "help": [_help_document(advice) for advice in finding.helps],
        "evidence": finding.evidence,
        "ranks": finding.ranks,
    }


def map_document(found: GradientMap, source: Workspace) -> dict[str, Any]:
    def cause(given: Cause | None) -> dict[str, Any] | None:
        return given and {**location(given.frame, source), "message": given.message}

    terms = [
        {
            "name": term.name,
            **location(term.frame, source),
            "backward": location(term.backward, source),
            "summands": term.summands,
            "constant": term.constant,
            "cause": cause(term.cause),
            "values": term.values,
        }
        for term in found.terms
    ]
    parameters = [
        {
            "name": row.name,
            "elements": row.elements,
            "state": row.state,
            "gradients": {
                t.name: _norm(row.gradients[t.name]) if t.name in row.gradients else None for t in found.terms
            },
            "cause": cause(row.cause),
            "changed": row.changed,
            "moved": Row(row.name, (row,)).moved,
            "dead_units": row.dead and row.dead[0],
            "units": row.dead and row.dead[1],
            "updated_by": row.updated_by,
            "remark": row.remark,
            "recurrence": row.reach and {**row.reach._asdict(), "cut": cause(row.reach.cut)},
        }
        for row in found.parameters
    ]
    return {
        "terms": terms,
        "parameters": parameters,
        "passes": found.passes,
        "updates": found.updates,
        "notes": found.notes,
    }


def _norm(norm: Norm) -> float | str:
    """JSON has no NaN and no infinity."""
    return "unmeasured" if norm is None else norm if math.isfinite(norm) else json.dumps(norm)


def to_json(findings: list[Finding], summary: Summary, source: Workspace, **extra: Any) -> str:
    document = {"schema": SCHEMA, "version": __version__, "findings": [finding_document(f, source) for f in findings]}
    return json.dumps(document | {"summary": asdict(summary)} | extra, indent=1) + "\n"
