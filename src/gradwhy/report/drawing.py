"""Lay a picture and a plot out in SVG coordinates. The templates turn these into markup."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field

from gradwhy.model.pictures import Arrow, Card, Picture
from gradwhy.report.text import printable
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import cell_of

CARD_WIDTH = 290
_GAP, _MARGIN, _TOP, _BETWEEN, _LINE = 170, 46, 54, 26, 16
_CODE_COLUMNS, _NOTE_COLUMNS, _FAULT_COLUMNS = 37, 42, 13


@dataclass
class Box:
    card: Card
    column: int
    row: int
    x: int
    y: int
    title: str
    where: str
    code: str
    notes: list[str]

    @property
    def height(self) -> int:
        return 50 + _LINE * len(self.notes)

    @property
    def middle(self) -> int:
        return self.y + self.height // 2


@dataclass
class Line:
    path: str
    words: list[str] = field(default_factory=list)  # only the line at fault has any
    x: float = 0
    y: float = 0
    anchor: str = "start"


@dataclass
class Drawing:
    width: int
    height: int
    headings: list[tuple[int, str]]
    boxes: list[Box]
    lines: list[Line]


def _clip(text: str, columns: int) -> str:
    text = printable(text)
    return text if len(text) <= columns else text[: columns - 1] + "…"


def _box(card: Card, column: int, row: int, y: int, source: Workspace) -> Box:
    cell = cell_of(card.frame.file)[1]
    where = f"line {card.frame.line}" if cell is None else f"cell {cell}, line {card.frame.line}"
    state = "freed" if card.freed else ""
    size = f"{card.nodes:,} nodes" if card.nodes >= 100 else ""
    notes = textwrap.wrap(
        printable("; ".join(card.notes).replace("`", "")), _NOTE_COLUMNS, max_lines=3, placeholder="…"
    )
    where = " · ".join(filter(None, (state, size, where)))
    code = _clip(source.file(card.frame.file).line(card.frame.line).strip(), _CODE_COLUMNS)
    title = _clip("✕ " * card.at_fault + card.title, max(8, 36 - len(where) * 4 // 5))
    return Box(card, column, row, _MARGIN + column * (CARD_WIDTH + _GAP), y, title, where, code, notes)


def lay_out(picture: Picture, source: Workspace) -> Drawing:
    boxes: dict[Card, Box] = {}
    for column, (_, cards) in enumerate(picture.columns):
        y = _TOP
        for row, card in enumerate(cards):
            box = boxes[card] = _box(card, column, row, y, source)
            y += box.height + _BETWEEN
    ends = [(arrow, boxes[arrow.source], boxes[arrow.target]) for arrow in picture.arrows]
    # A line that calls a helper both feeds it and uses it; the way back up would only confuse.
    lines = [
        _line(a, one, other) for a, one, other in ends if a.fault or (one.column, one.row) < (other.column, other.row)
    ]
    right = _MARGIN + len(picture.columns) * (CARD_WIDTH + _GAP) - _GAP
    overhang = _GAP + 10 if any(line.words and line.x > right for line in lines) else 24
    headings = [(_MARGIN + at * (CARD_WIDTH + _GAP), heading) for at, (heading, _) in enumerate(picture.columns)]
    height = max((box.y + box.height for box in boxes.values()), default=_TOP) + 24
    return Drawing(right + overhang, height, headings, list(boxes.values()), lines)


def _line(arrow: Arrow, source: Box, target: Box) -> Line:
    words = textwrap.wrap(printable(arrow.fault), _FAULT_COLUMNS, max_lines=4, placeholder="…")
    start, end = source.middle, target.middle
    if target.column - source.column > 1:  # over the column between
        left, right = source.x + CARD_WIDTH, target.x
        path = f"M{left} {start}C{left + 70} {start} {left + 20} 42 {left + 110} 42H{right - 110}"
        path += f"C{right - 20} 42 {right - 70} {end} {right} {end}"
        return Line(path, words, right - _GAP / 2, max(end, 60) + 22, "middle")
    if source.column != target.column:
        forward = source.column < target.column
        left, right = source.x + CARD_WIDTH * forward, target.x + CARD_WIDTH * (not forward)
        middle = (left + right) / 2
        path = f"M{left} {start}C{middle} {start} {middle} {end} {right} {end}"
        return Line(path, words, middle, max(start, end) + 22, "middle")
    if words:
        side = source.x + CARD_WIDTH
        path = f"M{side} {start}C{side + 52} {start} {side + 52} {end} {side} {end}"
        return Line(path, words, side + 50, (start + end) / 2 - _LINE * (len(words) - 1.5) / 2)
    if target.row == source.row + 1:
        return Line(f"M{source.x + CARD_WIDTH // 2} {source.y + source.height}V{target.y}")
    reach = source.x - min(44, 18 + 6 * abs(target.row - source.row))
    return Line(f"M{source.x} {start + 10}C{reach} {start + 10} {reach} {end + 10} {source.x} {end + 10}")


@dataclass
class Plot:
    points: list[tuple[float, float]]
    first_step: int
    last_step: int
    largest: int


def plot(sizes: list[list[int]]) -> Plot:
    """Graph size by step, in a box from (64, 16) to (424, 136)."""
    first, last, largest = sizes[0][0], sizes[-1][0], max(size for _, size in sizes) or 1
    points = [(64 + 360 * (step - first) / max(1, last - first), 136 - 120 * size / largest) for step, size in sizes]
    return Plot([(round(x, 1), round(y, 1)) for x, y in points], first, last, largest)


@dataclass
class Curve:
    points: list[tuple[float, float]]
    low: float
    high: float


def curve(values: Sequence[tuple[int, float]]) -> Curve:
    """A term's value by step, in a box from (64, 12) to (264, 92)."""
    first, last, low, high = values[0][0], values[-1][0], min(y for _, y in values), max(y for _, y in values)
    heights = [(y - low) / (high - low) if high > low else 0.5 for _, y in values]
    xs = [64 + 200 * (step - first) / max(1, last - first) for step, _ in values]
    return Curve([(round(x, 1), round(92 - 80 * y, 1)) for x, y in zip(xs, heights, strict=True)], low, high)
