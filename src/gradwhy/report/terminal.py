"""Findings as annotated source, in the manner of rustc.

Not with Rich: importing it draws from Python's global random generator, in the middle of the user's training.
"""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

from gradwhy.model.findings import UNEXPLAINED, Finding, Help, Label
from gradwhy.model.words import plural
from gradwhy.report.text import cells, place, printable
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Frame

_COLOURS = {"error": "1;31", "warning": "1;33", "frame": "1;34", "bold": "1", "code": "32", "help": "1;36"}
_NARROWEST = 30


@dataclass(frozen=True)
class Style:
    width: int = 120
    colour: bool = False

    @classmethod
    def of(cls, stream: TextIO, otherwise: int = width) -> Style:
        try:
            columns = os.get_terminal_size(stream.fileno()).columns
            terminal = True
        except (OSError, ValueError, AttributeError):
            columns, terminal = 0, False
        asked = os.environ.get("COLUMNS", "")
        width = int(asked) if asked.isdigit() and int(asked) else columns
        wanted = bool(os.environ.get("FORCE_COLOR")) or (terminal and os.environ.get("TERM") != "dumb")
        return cls(max(_NARROWEST, min(width, 160)) if width else otherwise, wanted and not os.environ.get("NO_COLOR"))

    def paint(self, text: str, role: str) -> str:
        return f"\x1b[{_COLOURS[role]}m{text}\x1b[0m" if self.colour and text else text

    def remark(self, text: str) -> str:
        """One line in our own name, never wrapped, so that logs can be searched for it."""
        return f"{self.paint('gradwhy:', 'bold')} {printable(text)}\n"

    def paragraph(self, lead: str, text: str, role: str = "bold", indent: int | None = None) -> list[str]:
        hang = " " * (len(lead) if indent is None else indent)
        shown = printable(text)
        if shown == shown.strip() and 0 < len(shown) <= self.width - len(lead):
            lines = [lead + shown]
        else:
            lines = textwrap.wrap(
                shown,
                self.width,
                initial_indent=lead,
                subsequent_indent=hang,
                break_on_hyphens=False,
                break_long_words=False,
            )
        return (
            [self.paint(lead, role) + lines[0][len(lead) :] if lead.strip() else lines[0], *lines[1:]] if lines else []
        )


def annotated(finding: Finding, source: Workspace, style: Style) -> list[str]:
    """The lines of source that a finding speaks of, with its labels."""
    labels = finding.labels or [Label("cause", finding.cause, "")]
    gutter = max(len(str(label.frame.line)) for label in labels)
    lines = []
    by_file: dict[str, list[Label]] = {finding.cause.file: []}
    for label in labels:
        by_file.setdefault(label.frame.file, []).append(label)
    for path, group in by_file.items():
        head = finding.cause if path == finding.cause.file else min(group, key=lambda label: label.frame.line).frame
        arrow = "-->" if path == finding.cause.file else ":::"
        lines.append(f"{' ' * gutter}{style.paint(arrow, 'frame')} {printable(place(head))}")
        lines += _snippet(finding, source, group, gutter, style)
    return lines


def render(finding: Finding, source: Workspace, style: Style, fix_command: str = "") -> str:
    lines = style.paragraph(f"{finding.severity}[{finding.rule}]: ", finding.message, finding.severity, 4)
    lines += annotated(finding, source, style)
    for note in [*finding.notes, *[f"first seen on {on_ranks(finding)}"] * bool(finding.ranks)]:
        lines += style.paragraph("note: ", note)
    for advice in finding.helps:
        lines += style.paragraph("help: ", advice.text + (":" if advice.edits else ""), "help")
        lines += _edit(advice, finding, style)
        lines += style.paragraph(" " * 6, advice.effect)
    lines += style.paragraph("note: ", "no edit above has been tried" * any(advice.edits for advice in finding.helps))
    if finding.rule != UNEXPLAINED:
        tries = f"`{fix_command}` tries repairs for you; " if fix_command else ""
        lines += style.paragraph(" " * 6, f"{tries}`gradwhy explain {finding.rule}` gives the background")
    return "\n".join(lines) + "\n"


def edited_lines(advice: Help, beside: str) -> list[tuple[str, str, str]]:
    """The lines that a help takes away and adds: a number, a sign and a text each. Another file has a heading."""
    from difflib import SequenceMatcher  # a healthy run does without

    rows: list[tuple[str, str, str]] = []
    file, shift = beside, 0
    for edit in advice.edits:
        if edit.file != file:
            rows.append(("", ":", place(Frame(edit.file, edit.line))))
            file, shift = edit.file, 0
        old, new = edit.old_lines, edit.new_lines
        for tag, start, end, first, last in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            if tag != "equal":
                rows += [(str(edit.line + at), "-", _shown(old[at])) for at in range(start, end)]
                rows += [(str(edit.line + shift + at), "+", _shown(new[at])) for at in range(first, last)]
        shift += len(new) - len(old)
    return rows


def _edit(advice: Help, finding: Finding, style: Style) -> Iterator[str]:
    rows = edited_lines(advice, finding.cause.file)
    gutter = 6 + max((len(number) for number, _, _ in rows), default=0)
    for number, sign, text in rows:
        if sign == ":":
            yield f"{' ' * 6}{style.paint(':::', 'frame')} {printable(text)}"
        else:
            code = style.paint(f"{sign} {text}".rstrip(), "code" if sign == "+" else "error")
            yield f"{style.paint(f'{number:>{gutter}}', 'frame')} {code}"


def _snippet(finding: Finding, source: Workspace, labels: list[Label], gutter: int, style: Style) -> Iterator[str]:
    bar = style.paint(" " * gutter + " |", "frame")
    yield bar
    numbers = sorted({label.frame.line for label in labels})
    texts = {label.frame.line: _shown(source.file(label.frame.file).line(label.frame.line)) for label in labels}
    margin = min((len(text) - len(text.lstrip()) for text in texts.values() if text.strip()), default=0)
    margin = max(0, margin - 4) if style.width > 60 else margin
    room = style.width - gutter - 3
    for previous, number in zip([None, *numbers], numbers, strict=False):
        if previous is not None and number > previous + 1:
            yield style.paint("...", "frame")
        marks = _marks(finding, source, [label for label in labels if label.frame.line == number])
        text = texts[number]
        # A long line is shown from where its first mark still fits.
        start = margin if cells(text) - margin <= room else max(margin, min(m[0] for m in marks) - room // 3)
        shown = ("..." + text[start + 3 :]) if start > margin and text[:start].strip() else text[start:]
        shown = shown if cells(shown) <= room else shown[: room - 3] + "..."
        yield f"{style.paint(f'{number:>{gutter}} |', 'frame')} {shown}".rstrip()
        for first, last, words, primary in marks:
            left = min(max(0, cells(text[:first]) - cells(text[:start])), room - 1)
            underline = ("^" if primary else "-") * max(1, min(cells(text[first:last]), room - left))
            role = finding.severity if primary else "frame"
            if left + len(underline) + 1 + cells(words) <= room:
                yield f"{bar} {' ' * left}{style.paint(f'{underline} {words}'.rstrip(), role)}"
            else:
                yield f"{bar} {' ' * left}{style.paint(underline, role)}"
                indent = max(0, min(left, room - cells(words)))
                yield from (
                    f"{bar} {' ' * indent}{style.paint(part, role)}" for part in textwrap.wrap(words, room - indent)
                )
    yield bar


def _shown(text: str) -> str:
    return printable(text.replace("\t", "    "))


def columns_of(frame: Frame, source: Workspace) -> tuple[int, int]:
    """The characters of its first line that a frame covers; without columns, the whole statement's."""
    file = source.file(frame.file)
    text = file.line(frame.line)
    first, last = len(text) - len(text.lstrip()), len(text.rstrip())
    span = frame.span
    if span is None and (statement := file.statement_at(frame)) is not None:
        span = file.frame_of(statement).span
    if span is not None and span.line == frame.line:
        first = file.characters(frame.line, span.column)
    if span is not None and span.end_line == frame.line:
        last = file.characters(frame.line, span.end_column)
    return first, last


def _marks(finding: Finding, source: Workspace, labels: list[Label]) -> list[tuple[int, int, str, bool]]:
    """One underline for each stretch of a line, with the words of all its labels."""
    merged: dict[tuple[int, int], list[Label]] = {}
    for label in labels:
        text = source.file(label.frame.file).line(label.frame.line)
        first, last = (len(_shown(text[:column])) for column in columns_of(label.frame, source))
        merged.setdefault((first, last), []).append(label)
    on_cause = [stretch for stretch, group in merged.items() if group[0].frame[:2] == finding.cause[:2]]
    exact = [stretch for stretch in on_cause if any(label.frame == finding.cause for label in merged[stretch])]
    primary = next(iter(exact or on_cause), None)
    return [
        (
            *stretch,
            printable(", and ".join(dict.fromkeys(label.text for label in group if label.text))),
            stretch == primary,
        )
        for stretch, group in merged.items()
    ]


def on_ranks(finding: Finding) -> str:
    return f"rank{'s' * (len(finding.ranks) > 1)} {', '.join(map(str, finding.ranks))}"


def counted(findings: list[Finding]) -> str:
    counts = {kind: sum(finding.severity == kind for finding in findings) for kind in ("error", "warning")}
    return " and ".join(plural(count, kind) for kind, count in counts.items() if count)
