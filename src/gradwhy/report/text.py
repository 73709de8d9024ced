"""Make the user's text safe to show, and name places as they would."""

from __future__ import annotations

import os
import unicodedata

from gradwhy.trace.places import Frame, cell_of

_START = os.getcwd()  # the program may change directory


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that it cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp") else c for c in text)


def cells(text: str) -> int:
    """How many columns of a terminal a text takes."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def short_path(path: str) -> str:
    full = os.path.normpath(path)
    inside = os.path.join(_START, "")
    return full[len(inside) :] if full.startswith(inside) else path


def place(frame: Frame) -> str:
    notebook, cell = cell_of(frame.file)
    if cell is None:
        return f"{short_path(frame.file)}:{frame.line}"
    return f"{short_path(notebook) + ', ' if notebook else ''}cell {cell}, line {frame.line}"
