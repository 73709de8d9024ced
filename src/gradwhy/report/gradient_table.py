"""The gradient map as a table for a terminal, and the words that the page shares with it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from gradwhy.model.gradient_map import GradientMap, State, Term
from gradwhy.model.words import amounts, common_start, line_of, plural
from gradwhy.report.folding import Row, fold, parts_of
from gradwhy.report.terminal import Style
from gradwhy.report.text import cells, place, printable
from gradwhy.trace.measurements import Norm
from gradwhy.trace.places import Frame

_ROOM = 24  # rows, that are filled if a model has so many modules
_MOST_ROWS = 40
_LONGEST_HEADING, _LONGEST_NAME = 18, 40
_COLOURS = {"no-gradient": "error", "zero-gradient": "error", "not-updated": "warning", "frozen": "help"}
UNMEASURED = "+"
UNWRAPPED = 240  # the width where no terminal gives one, so that each row is a line that can be searched for
_WHOLE_LOSS = "in all"
SIZES = "`moved` is the last update against the weights' own size; `dead` is the share of units without a gradient"


def figure(norm: Norm) -> str:
    if norm is None:
        return UNMEASURED
    if not norm or not math.isfinite(norm):
        return "NaN" if math.isnan(norm) else "inf" if norm else "0"
    return f"{norm:.0f}" if 9.95 <= norm < 1e5 else f"{norm:#.2g}" if 1e-3 <= norm < 10 else f"{norm:.0e}"


def cell(row: Row, term: Term) -> str:
    return figure(row.gradient(term.name)) if term.name in row.first.gradients else "-"


def sizes(rows: Sequence[Row]) -> list[list[str]]:
    """The columns on updates and on dead units, each with its heading, if any row has a figure for it."""
    moved = ["" if row.moved is None else f"{row.moved:.0e}" if row.moved else "0" for row in rows]
    dead = ["" if row.dead is None else "<1%" if 0 < row.dead < 0.01 else f"{row.dead:.0%}" for row in rows]
    return [[heading, *cells] for heading, cells in (("moved", moved), ("dead", dead)) if any(cells)]


def verdict(row: Row) -> str:
    first = row.first
    parts = [first.cause.message if first.cause else "trained" + f", by {first.updated_by}" * bool(first.updated_by)]
    changed = sum(member.changed for member in row.members)
    if first.state == "trained" and 0 < 2 * changed < row.elements:
        percent = 100 * changed / row.elements
        parts.append(f"{f'about {percent:.0f}' if percent >= 1 else 'under 1'}% of its weights changed")
    if first.reach is not None:
        reached, time_steps, cut = first.reach
        reach = f"{reached:,} of {time_steps:,} time steps"
        parts.append(
            f"the gradient reaches {reach}, because of {cut.message}" if cut else f"it has a path through {reach}"
        )
    return "; ".join(filter(None, [*parts, first.remark]))


def headline(found: GradientMap) -> str:
    trained, whole = amounts(found.weights("trained"), found.weights())
    return f"{trained} of {whole} weights are trained"


def extent(found: GradientMap) -> str:
    return f"{plural(found.passes, 'backward pass', 'backward passes')} and {plural(found.updates, 'update')}"


def has_unmeasured(found: GradientMap) -> bool:
    return any(None in parameter.gradients.values() for parameter in found.parameters)


def by_call(terms: Sequence[Term]) -> list[tuple[Frame, list[Term]]]:
    """A map has the terms of each backward call side by side."""
    groups = (list(group) for _, group in groupby(terms, lambda term: term.backward[:2]))
    return [(group[0].backward, group) for group in groups]


def remarks_on_terms(terms: Sequence[Term]) -> Iterator[str]:
    for term in terms:
        if term.constant:
            why = f", because of {term.cause.message}" if term.cause else ""
            yield f"`{term.name}` is a constant term, and trains nothing: it has no graph{why}"


def render(found: GradientMap, style: Style) -> str:
    lines = [*table(found, style), *legend(found, style), *style.paragraph("seen: ", extent(found))]
    return "\n".join(lines) + "\n" + style.remark(headline(found))


def _headings(terms: Sequence[Term]) -> list[str]:
    return [printable(t.name) if cells(t.name) <= _LONGEST_HEADING else f"[{at}]" for at, t in enumerate(terms, 1)]


def table(found: GradientMap, style: Style, states: Collection[State] = ()) -> Iterator[str]:
    """With `states`, only the rows in those."""
    rows = [row for row in fold(found.parameters, _ROOM) if not states or row.first.state in states]
    hidden = sorted(rows, key=lambda row: (row.first.state in ("trained", "frozen"), -row.elements))[_MOST_ROWS:]
    rows = [row for row in rows if row not in hidden]
    names = _names(rows)
    columns = [["weights", *(f"{row.elements:,}" for row in rows)]]
    columns += [
        [head, *(cell(row, term) for row in rows)]
        for head, term in zip(_headings(found.terms), found.terms, strict=True)
    ]
    if has_unmeasured(found):
        columns.append([_WHOLE_LOSS, *(figure(row.norm) if row.first.gradients else "-" for row in rows)])
    columns += sizes(rows)
    margin = max(map(cells, names))
    blocks = _blocks([_aligned(column) for column in columns], style.width - margin)
    for block in blocks if rows else ():
        for at, name in enumerate(names):
            start = name + " " * (margin - cells(name)) + "".join(column[at] for column in block)
            if at and block is blocks[-1]:
                yield from _with_verdict(start, rows[at - 1], style)
            else:
                yield start if at else style.paint(start, "bold")
        yield from [""] * (block is not blocks[-1])
    if hidden:
        yield f"... and {plural(len(hidden), 'more row')} of {sum(row.elements for row in hidden):,} weights"


def _names(rows: list[Row]) -> list[str]:
    """The first column. What long names all begin with stands once, in its heading."""
    names = [printable(row.name) for row in rows]
    is_long = len(names) > 1 and max(map(cells, names)) > _LONGEST_NAME
    start = "".join(common_start([parts_of(name)[:-1] for name in names])) if is_long else ""
    start *= len(start) >= _LONGEST_HEADING
    return [start, *("  " * bool(start) + name[len(start) :] for name in names)]


def _aligned(column: list[str]) -> list[str]:
    width = 2 + max(7, *map(cells, column))
    return [" " * (width - cells(text)) + text for text in column]


def _blocks(columns: list[list[str]], room: int) -> list[list[list[str]]]:
    """The columns, in as many tables as the width needs."""
    blocks = [columns[:2]]
    for column in columns[2:]:
        if sum(cells(other[0]) for other in (*blocks[-1], column)) > room:
            blocks.append([])
        blocks[-1].append(column)
    return blocks


def _with_verdict(start: str, row: Row, style: Style) -> Iterator[str]:
    words, colour = verdict(row), _COLOURS.get(row.first.state)
    plain = Style(style.width)
    has_room = style.width - cells(start) >= min(40, len(words) + 3)
    for line in plain.paragraph(f"{start}   ", words) if has_room else [start, *plain.paragraph("    ", words)]:
        yield style.paint(line, colour) if colour else line


def legend(found: GradientMap, style: Style) -> Iterator[str]:
    headings = dict(zip(found.terms, _headings(found.terms), strict=True))
    for backward, terms in by_call(found.terms):
        listed = ", ".join(_introduced(headings[term], term) for term in terms)
        yield from style.paragraph("loss: ", f"{place(backward)} backpropagates {listed}")
    unmeasured = f"`{UNMEASURED}` is a path whose own norm was not measured"
    explained = [SIZES] * any(parameter.move for parameter in found.parameters)
    for note in (*explained, *remarks_on_terms(found.terms), *[unmeasured] * has_unmeasured(found), *found.notes):
        yield from style.paragraph("note: ", note)


def _introduced(heading: str, term: Term) -> str:
    line = line_of(term.frame, term.backward)
    facts = [line] * (line not in term.name) + [f"{term.summands:,} summands"] * (term.summands > 1)
    number = f"{heading} " if heading != printable(term.name) else ""
    return f"{number}`{term.name}`" + (f" ({', '.join(facts)})" if facts else "")
