"""Findings as one self-contained HTML page, or as a fragment of one for a notebook."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import jinja2
from markupsafe import Markup

from gradwhy.model.findings import Finding, Label, Summary
from gradwhy.model.gradient_map import GradientMap, Parameter, State
from gradwhy.model.repairs import Repairs
from gradwhy.report import drawing, folding, gradient_table, repairs, terminal
from gradwhy.report.closing import closing
from gradwhy.report.heat import Heat
from gradwhy.report.text import place, printable
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Frame

_LEAST_SHARE = 1e-5  # of the largest entry of a dependence matrix; a smaller one may be rounding


@dataclass
class SourceLine:
    number: int | None  # None: lines left out
    text: str = ""
    notes: tuple[str, ...] = ()
    at_fault: bool = False


def _listings(finding: Finding, source: Workspace) -> Iterator[tuple[Frame, list[SourceLine]]]:
    by_file: dict[str, list[Label]] = {finding.cause.file: []}
    for label in finding.labels or [Label("cause", finding.cause, "")]:
        by_file.setdefault(label.frame.file, []).append(label)
    for path, labels in by_file.items():
        file, rows = source.file(path), list[SourceLine]()
        near = {label.frame.line + step for label in labels for step in (-1, 0, 1)}
        for number in sorted(number for number in near if file.line(number).strip()):
            if rows and any(file.line(between).strip() for between in range((rows[-1].number or 0) + 1, number)):
                rows.append(SourceLine(None))
            notes = tuple(dict.fromkeys(label.text for label in labels if label.frame.line == number and label.text))
            rows.append(SourceLine(number, file.line(number).expandtabs(4), notes, (path, number) == finding.cause[:2]))
        yield (finding.cause if path == finding.cause.file else labels[0].frame), rows


def _prose(text: str) -> Markup:
    """The text, escaped, with what stands between backticks set as code."""
    parts = printable(text).split("`")
    return Markup().join(Markup("<code>%s</code>") % part if at % 2 else part for at, part in enumerate(parts))


def _unfolded(parameters: Sequence[Parameter]) -> list[folding.Row]:
    return [folding.Row(parameter.name, (parameter,)) for parameter in parameters]


def _visible(value: Any) -> Any:
    return printable(value) if type(value) is str else value


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(os.path.join(os.path.dirname(__file__), "templates"))
    environment = jinja2.Environment(
        loader=loader, autoescape=True, finalize=_visible, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters.update(
        prose=_prose, place=place, listings=_listings, lay_out=drawing.lay_out, plot=drawing.plot, curve=drawing.curve
    )
    environment.globals.update(
        card_width=drawing.CARD_WIDTH,
        least_share=_LEAST_SHARE,
        failures=repairs.failures,
        edited_lines=terminal.edited_lines,
    )
    environment.filters.update(fold=folding.fold, unfolded=_unfolded, by_call=gradient_table.by_call)
    words = ("cell", "verdict", "figure", "headline", "extent", "has_unmeasured", "remarks_on_terms", "sizes", "SIZES")
    environment.globals.update(
        {name: getattr(gradient_table, name) for name in words}, Heat=Heat, states=get_args(State)
    )
    return environment


def to_html(
    findings: list[Finding],
    summary: Summary,
    source: Workspace,
    outcome: Repairs | None = None,
    found: GradientMap | None = None,
) -> str:
    lines = gradient_table.headline(found).splitlines() if found else closing(findings, summary)
    return (
        _templates()
        .get_template("page.html")
        .render(findings=findings, summary=summary, source=source, fix=outcome, closing=lines, found=found)
    )


def fragment(finding: Finding, source: Workspace) -> str:
    return _templates().get_template("fragment.html").render(finding=finding, source=source)


def map_fragment(found: GradientMap, source: Workspace) -> str:
    return _templates().get_template("map_fragment.html").render(found=found, source=source)
