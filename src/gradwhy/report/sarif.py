"""Findings as SARIF 2.1.0, for code scanning and editors."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gradwhy.model.findings import UNEXPLAINED, Finding, Summary
from gradwhy.model.places import Frame, cell_of
from gradwhy.model.version import __version__
from gradwhy.report.terminal import columns_of
from gradwhy.report.text import place, short_path
from gradwhy.rules import registry
from gradwhy.source.workspace import Workspace

_UNEXPLAINED = "An autograd error whose cause gradwhy could not find."


def _rule(name: str) -> dict[str, Any]:
    summary, page = (
        (_UNEXPLAINED, _UNEXPLAINED) if name == UNEXPLAINED else (registry.summary(name), registry.page(name))
    )
    return {"id": name, "shortDescription": {"text": summary}, "help": {"text": page, "markdown": page}}


def _message(text: str) -> dict[str, str]:
    """A message that stays text. In SARIF, brackets make links and braces make placeholders."""
    for plain, escaped in (("\\", "\\\\"), ("[", "\\["), ("]", "\\]"), ("{", "{{"), ("}", "}}")):
        text = text.replace(plain, escaped)
    return {"text": text}


def _artifact(file: str) -> dict[str, Any]:
    path = short_path(file)
    uri = Path(path).as_uri() if os.path.isabs(path) else quote(os.fsencode(path.replace(os.sep, "/")))
    return {"artifactLocation": {"uri": uri}}


def _fixes(finding: Finding) -> Iterator[dict[str, Any]]:
    """The helps with edits. A cell has no region in its notebook's file."""
    for advice in finding.helps:
        files: dict[str, list[dict[str, Any]]] = {}
        for file, line, column, end_line, end_column, text, _ in advice.edits:
            region = {"startLine": line, "startColumn": column, "endLine": end_line, "endColumn": end_column}
            files.setdefault(file, []).append({"deletedRegion": region, "insertedContent": {"text": text}})
        if files and all(cell_of(file)[1] is None for file in files):
            changes = [_artifact(file) | {"replacements": replacements} for file, replacements in files.items()]
            yield {"description": _message(f"{advice.text} (not tried)"), "artifactChanges": changes}


def _location(frame: Frame, source: Workspace) -> dict[str, Any]:
    file, cell = cell_of(frame.file)
    physical = _artifact(file)
    if cell is not None:  # a region would count the lines of the JSON file
        return {"physicalLocation": physical, "logicalLocations": [{"name": f"cell {cell}, line {frame.line}"}]}
    first, last = columns_of(frame, source)
    physical["region"] = {"startLine": max(1, frame.line), "startColumn": first + 1, "endColumn": max(first, last) + 1}
    return {"physicalLocation": physical}


def _result(finding: Finding, rules: list[str], source: Workspace) -> dict[str, Any]:
    where = [f"{place(finding.cause)}:"] if cell_of(finding.cause.file)[1] else []
    helps = [f"Help: {advice.text}." for advice in finding.helps]
    return {
        "ruleId": finding.rule,
        "ruleIndex": rules.index(finding.rule),
        "level": finding.severity,
        "message": _message(" ".join([*where, finding.message + ".", *helps])),
        "locations": [_location(finding.cause, source)],
        "relatedLocations": [
            {"id": at, **_location(label.frame, source), "message": _message(label.text)}
            for at, label in enumerate(finding.labels)
        ],
        **({"fixes": fixes} if (fixes := list(_fixes(finding))) else {}),
        "occurrenceCount": max(1, finding.count),
        "properties": {"variable": finding.variable, "notes": finding.notes, "ranks": finding.ranks},
    }


def to_sarif(findings: list[Finding], summary: Summary | None, source: Workspace) -> str:
    rules = [*registry.NAMES, UNEXPLAINED]
    problems = [{"level": "warning", "message": _message(spot)} for spot in (summary.blind_spots if summary else ())]
    run = {
        "tool": {"driver": {"name": "gradwhy", "version": __version__, "rules": [_rule(name) for name in rules]}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": problems}],
        "columnKind": "unicodeCodePoints",
        "results": [_result(finding, rules, source) for finding in findings],
    }
    return json.dumps({"version": "2.1.0", "runs": [run]}, indent=1) + "\n"
