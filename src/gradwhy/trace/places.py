"""Positions in the user's program."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import NamedTuple


class Span(NamedTuple):
    """A stretch of source. Columns count UTF-8 bytes, as code objects and `ast` do."""

    line: int
    column: int
    end_line: int
    end_column: int


class Frame(NamedTuple):
    file: str
    line: int
    function: str = "<module>"
    span: Span | None = None  # Python 3.10 records no columns


class RevisedPath(str):
    """The path of a file that was edited and run again. It equals the plain path, and tells which text is meant."""

    revision: int

    @classmethod
    def of(cls, path: str, text: str) -> RevisedPath:
        revised = cls(path)
        revised.revision = 1 + zlib.crc32(text.encode("utf-8", "replace"))  # the same in every process of a job
        return revised


def revision_of(path: str) -> int:
    """The number that tells a file's texts apart; 0 for the first."""
    return getattr(path, "revision", 0)


_CELL = "#cell-"


def cell_path(notebook: str, number: int) -> str:
    """The name under which a code cell counts as a file. A running kernel's notebook has no name."""
    return f"{notebook}{_CELL}{number}"


def cell_of(path: str) -> tuple[str, int | None]:
    notebook, mark, number = path.rpartition(_CELL)
    return (notebook, int(number)) if mark and number.isdigit() else (path, None)


Stack = tuple[Frame, ...]  # outermost first


@dataclass(eq=False, frozen=True)
class Site:
    """A place where something ran, with the calls that led there. Interned, so compared by identity."""

    stack: Stack  # the user's frames only
    library: Frame | None = None  # the innermost frame, when that is not the user's
    # Library code on the way: module, layer (in a module), checkpoint, copy, move, clip, clear, print, tensor and more
    via: frozenset[str] = frozenset()
    called_back: Frame | None = None  # the innermost function of the user's that a framework has called
    checkpointed_at: int = -1  # the place in the stack of the innermost call of `checkpoint`

    @property
    def frame(self) -> Frame:
        return self.stack[-1] if self.stack else self.library or Frame("<unknown>", 0)
