"""Findings as SARIF 2.1.0, for code scanning and editors."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gradwhy.model.findings import UNEXPLAINED, Finding, Summary
from gradwhy.model.version import __version__
from gradwhy.report.notebook_regions import NotebookFile
from gradwhy.report.terminal import columns_of
from gradwhy.report.text import place, short_path
from gradwhy.rules import registry
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Frame, cell_of

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_HOW_TO_LEARN = "`gradwhy explain {}` shows a program with this fault, and its repair."
_UNEXPLAINED = "An autograd error whose cause gradwhy could not find."


def _rule(name: str) -> dict[str, Any]:
    summary, page = (
        (_UNEXPLAINED, _UNEXPLAINED) if name == UNEXPLAINED else (registry.summary(name), registry.page(name))
    )
    return {
        "id": name,
        "shortDescription": {"text": summary},
        "fullDescription": {"text": summary if name == UNEXPLAINED else f"{summary} {_HOW_TO_LEARN.format(name)}"},
        "help": {"text": page, "markdown": page},
    }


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
    """The helps with edits. Those in a cell count within it, and not in its notebook's JSON."""
    for advice in finding.helps:
        files: dict[str, list[dict[str, Any]]] = {}
        for file, line, column, end_line, end_column, text, _ in advice.edits:
            region = {"startLine": line, "startColumn": column, "endLine": end_line, "endColumn": end_column}
            files.setdefault(file, []).append({"deletedRegion": region, "insertedContent": {"text": text}})
        if files and all(cell_of(file)[1] is None for file in files):
            changes = [_artifact(file) | {"replacements": replacements} for file, replacements in files.items()]
            yield {"description": _message(f"{advice.text} (not tried)"), "artifactChanges": changes}


class _Locations:
    def __init__(self, source: Workspace) -> None:
        self._source = source
        self._notebooks: dict[str, NotebookFile] = {}

    def of(self, frame: Frame) -> dict[str, Any]:
        file, number = cell_of(frame.file)
        line, (first, last) = max(1, frame.line), columns_of(frame, self._source)
        logical = {}
        if number is not None:
            cell = self._source.file(frame.file)
            if file not in self._notebooks:
                self._notebooks[file] = NotebookFile(cell)
            line, first, last = self._notebooks[file].place_of(cell, frame, first, last)
            logical = {"logicalLocations": [{"name": f"cell {number}, line {frame.line}"}]}
        region = {"startLine": line, "startColumn": first + 1, "endColumn": max(first, last) + 1}
        return {"physicalLocation": _artifact(file) | {"region": region}, **logical}


def _notification(text: str, file: str | None) -> dict[str, Any]:
    where = {"locations": [{"physicalLocation": _artifact(file)}]} if file else {}
    return {"level": "warning", "message": _message(text), **where}


def _result(finding: Finding, rules: list[str], locations: _Locations) -> dict[str, Any]:
    where = [f"{place(finding.cause)}:"] if cell_of(finding.cause.file)[1] else []
    helps = [f"Help: {advice.text}." for advice in finding.helps]
    return {
        "ruleId": finding.rule,
        "ruleIndex": rules.index(finding.rule),
        "level": finding.severity,
        "message": _message(" ".join([*where, finding.message + ".", *helps])),
        "locations": [locations.of(finding.cause)],
        "relatedLocations": [
            {"id": at, **locations.of(label.frame), "message": _message(label.text)}
            for at, label in enumerate(finding.labels)
        ],
        **({"fixes": fixes} if (fixes := list(_fixes(finding))) else {}),
        "occurrenceCount": max(1, finding.count),
        "properties": {"variable": finding.variable, "notes": finding.notes, "ranks": finding.ranks},
    }


def to_sarif(findings: list[Finding], summary: Summary, source: Workspace, unchecked: Mapping[str, str]) -> str:
    """`unchecked` has the blind spots that are failures, each with its file."""
    rules, locations = [*registry.NAMES, UNEXPLAINED], _Locations(source)
    invocation = {
        "executionSuccessful": not (unchecked or summary.recording_failed or summary.verdict == "unfinished"),
        "toolExecutionNotifications": [_notification(spot, unchecked.get(spot)) for spot in summary.blind_spots],
        "properties": {"verdict": summary.verdict, "unchecked": summary.unchecked},
    }
    run = {
        "tool": {"driver": {"name": "gradwhy", "version": __version__, "rules": [_rule(name) for name in rules]}},
        "invocations": [invocation],
        "columnKind": "unicodeCodePoints",
        "results": [_result(finding, rules, locations) for finding in findings],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=1) + "\n"
