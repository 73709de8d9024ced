"""What `gradwhy.why` returns."""

from __future__ import annotations

from dataclasses import dataclass

from gradwhy.model.findings import Finding
from gradwhy.model.gradient_map import STARVED, Cause, GradientMap, Parameter, State, Term
from gradwhy.model.words import amounts
from gradwhy.report import gradient_table, terminal
from gradwhy.report.folding import Row
from gradwhy.report.terminal import Style
from gradwhy.source.workspace import Workspace

_STYLE = Style(gradient_table.UNWRAPPED)
_MOST_EXCERPTS = 4
_COMPUTED = "it is computed, and so has no `.grad` and is not updated itself; the table has what it is computed from"


@dataclass(frozen=True, eq=False, repr=False)
class Answer:
    """The state of a parameter, a tensor or a module, and its cause. It prints as a report."""

    name: str
    state: State
    cause: Cause | None  # None for "trained"
    _map: GradientMap
    _source: Workspace
    _is_computed: bool = False

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self._map.parameters

    @property
    def terms(self) -> tuple[Term, ...]:
        return self._map.terms

    def __repr__(self) -> str:
        found, cause = self._map, self.cause
        if cause is None:
            words = gradient_table.verdict(Row("", found.parameters)) if len(found.parameters) == 1 else "trained"
        else:
            words = cause.message
        like = [row for row in found.parameters if str(row.cause) == str(cause)]
        part = f"{sum(row.elements for row in like):,} of its {found.weights():,} weights: "
        lines = _STYLE.paragraph(
            "", f"`{self.name}`: {part * (0 < len(like) < len(found.parameters))}{words}", indent=4
        )
        lines += excerpt(cause, self._source) if cause else []
        lines += gradient_table.table(found, _STYLE)
        lines += _STYLE.paragraph("note: ", _COMPUTED * self._is_computed)
        return "\n".join([*lines, *gradient_table.legend(found, _STYLE)])


def excerpt(cause: Cause, source: Workspace) -> list[str]:
    """The line of a cause, underlined."""
    has_text = source.file(cause.file).line(cause.line).strip()
    return terminal.annotated(Finding("", "warning", "", cause.frame), source, _STYLE) if has_text else []


def starved_report(found: GradientMap, source: Workspace) -> str:
    """The parameters that got no gradient, each cause with its line."""
    causes = {row.cause.frame[:2]: row.cause for row in found.parameters if row.cause and row.state in STARVED}
    starved, whole = amounts(found.weights(*STARVED), found.weights())
    lines = [
        f"{starved} of {whole} weights got no gradient, or only zeros:",
        *gradient_table.table(found, _STYLE, STARVED),
    ]
    for cause in list(causes.values())[:_MOST_EXCERPTS]:
        lines += excerpt(cause, source)
    return "\n".join([*lines, *gradient_table.legend(found, _STYLE)]) + "\n"
