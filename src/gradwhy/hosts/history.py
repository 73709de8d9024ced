"""The cells that an IPython shell has run, by the numbers of their prompts."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from gradwhy.source.kernel import KernelCells
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import cell_path


class CellHistory:
    def __init__(self, shell: Any, source: Workspace) -> None:
        self._shell, self._source = shell, source
        self.cells = KernelCells(source, self._python_of)
        # The shell's own count is no help while a cell runs: IPython 9 advances it before the cell, and 7 after.
        self._next = 1
        for text in self._stored("raw")[1:]:
            self.begin(text)

    def begin(self, text: str) -> None:
        self.cells.add(self._source.include_from_kernel(cell_path("", self._next), text.rstrip("\n")))
        self._next += 1

    def end(self) -> None:
        self._next = self._shell.execution_count

    def _stored(self, kind: str) -> list[str]:
        return getattr(self._shell.history_manager, f"input_hist_{kind}", [])

    def _python_of(self, text: str) -> str | None:
        pairs = zip(reversed(self._stored("raw")), reversed(self._stored("parsed")), strict=False)
        return next((python for raw, python in pairs if raw == text), None)


def is_in_a_cell(shell: Any) -> bool:
    """Whether the shell is running code. Its events cannot tell: for an empty cell they do not come in pairs."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        is_ipythons = frame.f_globals.get("__name__") == "IPython.core.interactiveshell"
        if is_ipythons and frame.f_code.co_name == "run_code" and frame.f_locals.get("self") is shell:
            return True
        frame = frame.f_back
    return False
