"""Small pieces of English that every message uses."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from itertools import takewhile

from gradwhy.trace.places import Frame, cell_of


def plural(count: int, noun: str, many: str = "") -> str:
    return f"{count:,} {noun if count == 1 else many or noun + 's'}"


def listed(items: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def amounts(*counts: int) -> list[str]:
    """Counts for "a of b", which share their unit where they can: `1.2` and `3.4 million`.

    Counts that differ never read the same.
    """
    for digits in (1, 2, 3):
        rounded = [_rounded(count, digits) for count in counts]
        if len(set(rounded)) == len(set(counts)):
            last = rounded[-1][1]
            return [number + unit * (unit != last or at == len(counts)) for at, (number, unit) in enumerate(rounded, 1)]
    return [f"{count:,}" for count in counts]


def _rounded(count: int, digits: int) -> tuple[str, str]:
    size, unit = (1e9, " billion") if count >= 1e9 else (1e6, " million")
    return (f"{count / size:.{digits}f}", unit) if count >= size else (f"{count:,}", "")


def megabytes(size: float) -> str:
    """For a size in bytes: `929 MB`, `1.5 MB` or `0.0041 MB`."""
    value = size / 1e6
    digits = 0 if value >= 10 or not size else 1 - math.floor(math.log10(value))
    return f"{value:,.{digits}f} MB"


def number(value: float) -> str:
    """With four digits, and `NaN` as people write it."""
    return "NaN" if value != value else f"{value + 0.0:.4g}"


def common_start(lists: Iterable[list[str]]) -> list[str]:
    """The parts with which all these names begin."""
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))]


def quoted(name: str | None, otherwise: str = "a tensor") -> str:
    return f"`{name}`" if name else otherwise


def in_step(step: int | None) -> str:
    return "" if step is None else f" in step {step}"


def line_of(frame: Frame, seen_from: Frame) -> str:
    """`line 17`, or with its file where that is another one."""
    if frame.file == seen_from.file:
        return f"line {frame.line}"
    cell = cell_of(frame.file)[1]
    return f"{os.path.basename(frame.file)}:{frame.line}" if cell is None else f"line {frame.line} of cell {cell}"
