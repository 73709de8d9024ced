"""Small pieces of English that every message uses."""

from __future__ import annotations

import os

from gradwhy.model.places import Frame, cell_of


def plural(count: int, noun: str, many: str = "") -> str:
    return f"{count:,} {noun if count == 1 else many or noun + 's'}"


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
