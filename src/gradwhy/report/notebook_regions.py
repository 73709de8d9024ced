"""The line and the columns of a notebook's own file at which a place in a cell is written."""

from __future__ import annotations

import re
from bisect import bisect_right
from builtins import open as _open  # programs and their tests replace `open`

from gradwhy.source import notebooks
from gradwhy.source.files import SourceFile
from gradwhy.source.notebook_json import characters, source_bounds
from gradwhy.trace.places import Frame, cell_of


class NotebookFile:
    """The file with its cells as they were read, which `fix --apply` or an editor may have changed since."""

    def __init__(self, cell: SourceFile) -> None:
        cells = {other.path: (None, other.text) for other in cell.namespace if other.text}
        try:
            with _open(notebooks.file_of(cell.path), "rb") as stream:
                self._text = (notebooks.with_sources(stream.read(), cells) or b"").decode("utf-8-sig")
            self._sources = source_bounds(self._text)
        except (OSError, ValueError):
            self._text, self._sources = "", []
        self._starts = [0, *(ending.end() for ending in re.finditer(r"\r\n|\r|\n", self._text))]

    def place_of(self, cell: SourceFile, frame: Frame, first: int, last: int) -> tuple[int, int, int]:
        """The line, and the columns for those of the frame's line. The file's start, if the cell is no longer in it."""
        number = cell_of(frame.file)[1] or 0
        if not 0 < number <= len(self._sources):
            return 1, 0, 0
        start, end = self._sources[number - 1]
        offset = cell.line_starts[min(max(frame.line, 1), len(cell.line_starts)) - 1]
        covered = characters(self._text[start:end])[offset + first : offset + max(last, first + 1)] or [(0, 0)]
        line = bisect_right(self._starts, start + covered[0][0])
        columns = [start + at - self._starts[line - 1] for _, at in covered]
        # A cell's line may be cut into several strings, on several lines of the file.
        width = self._starts[line] - self._starts[line - 1] if line < len(self._starts) else columns[-1] + 1
        return line, start + covered[0][0] - self._starts[line - 1], max(at for at in columns if at < width)
