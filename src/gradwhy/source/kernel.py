"""Find the cell that some code came from. IPython compiles each under a name of its own, and some magics under none."""

from __future__ import annotations

import ast
import linecache
import os
import re
from collections.abc import Callable, Iterator
from types import CodeType
from typing import NamedTuple

from gradwhy.source.files import SourceFile, per_file, span_of
from gradwhy.source.magics import Cell, Magic
from gradwhy.source.ownership import CellOrigin, is_users
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Span, cell_of

_PROFILED = "<string>"
_MAGIC_BEHIND = {"<timed exec>": "time", "<timed eval>": "time", "<magic-timeit>": "timeit", _PROFILED: "prun"}
_IPYTHONS_NAME = re.compile(r"ipython-input-\d+|ipykernel_\d+[/\\]\d+\.py$")
_IPYTHONS_WORDS = {"get_ipython", "run_line_magic", "run_cell_magic", "system", "getoutput", "inner"}


class _Piece(NamedTuple):
    """A stretch of a cell that IPython compiles by itself."""

    magic: str  # that runs it; empty for the whole cell
    line: int
    text: str
    column: int | None = None  # for the code in a line magic


class KernelCells:
    def __init__(self, source: Workspace, python_of: Callable[[str], str | None] = lambda text: None) -> None:
        """`python_of` gives the Python that the shell has made of a cell's text, if it remembers."""
        self._source = source
        self._cells: list[SourceFile] = []
        self._python_of = python_of

    def add(self, cell: SourceFile) -> None:
        self._cells.append(cell)

    def owns(self, name: str) -> bool:
        """Whether code under a name that is no file's is the user's."""
        if name == _PROFILED:  # which is also the name of all that libraries `exec`
            return any(piece.magic == "prun" for cell in self._cells[-1:] for piece in _pieces(cell))
        return name in _MAGIC_BEHIND

    def origin_of(self, code: CodeType) -> CellOrigin | None:
        name = code.co_filename
        if not is_users(name) or cell_of(name)[1] is not None:
            return None
        if name in _MAGIC_BEHIND:
            return self._under_magic(code)
        entry = linecache.cache.get(name, ())
        if len(entry) != 4:
            return None
        python, is_ipythons = "".join(entry[2]), _IPYTHONS_NAME.search(name)
        found = self._with_text(name, python) if is_ipythons or not os.path.exists(name) else None
        if found is None and is_ipythons:  # a cell without a number keeps the name that its traceback has
            return CellOrigin(self._source.include_from_kernel(name, python).path, 0, None)
        return found

    def _with_text(self, name: str, python: str) -> CellOrigin | None:
        """The newest cell that makes this Python. In a Jupyter kernel, cells of the same text share a name."""
        number = re.match(r"<ipython-input-(\d+)-", name)
        named = [cell for cell in self._cells if number and cell.path.endswith(f"-{number[1]}")]
        wanted = _lines(python)
        for cell in (*named, *reversed(self._cells)):
            for piece in _pieces(cell):
                known = None if piece.magic else self._python_of(cell.text)
                if piece.magic in ("", "capture") and _lines(known or _transformed(cell, piece)) == wanted:
                    return _origin(cell, piece)
        return None

    def _under_magic(self, code: CodeType) -> CellOrigin | None:
        """The newest piece that has all the words of the code. A function may be called long after its cell."""
        magic, needed = _MAGIC_BEHIND[code.co_filename], _words_of(code)
        for cell in reversed(self._cells):
            spare = {
                piece: len(words)
                for piece in _pieces(cell)
                if piece.magic == magic and needed <= (words := set(re.findall(r"\w+", piece.text)))
                if _may_define(piece, code)
            }
            if spare:
                return _origin(cell, min(spare, key=spare.__getitem__))
        return None


def _lines(python: str) -> list[str]:
    return python.strip().splitlines()


def _words_of(code: CodeType) -> set[str]:
    names = (code.co_name, *code.co_names, *code.co_varnames)
    return {name for name in names if name.isascii() and name.isidentifier() and name[0] != "_"} - _IPYTHONS_WORDS


def _may_define(piece: _Piece, code: CodeType) -> bool:
    is_named = code.co_name.isidentifier() and (piece.magic, code.co_name) != ("timeit", "inner")
    return not is_named or re.search(rf"\b(?:def|class)\s+{code.co_name}\b", piece.text) is not None


@per_file
def _reading(cell: SourceFile) -> Cell:
    return Cell(cell.text)


@per_file
def _pieces(cell: SourceFile) -> list[_Piece]:
    reading = _reading(cell)
    bodies = [_body(cell, magic) for magic in (Magic("", "", 0), *reading.headers)]
    return bodies + [_Piece(magic.name, magic.line, magic.arguments, magic.column) for magic in reading.line_magics]


def _body(cell: SourceFile, magic: Magic) -> _Piece:
    lines = cell.lines[magic.line :]
    blank = next((at for at, line in enumerate(lines) if line.strip()), 0)  # which IPython drops
    return _Piece(magic.name, magic.line + blank + 1, "\n".join(lines[blank:]))


def _transformed(cell: SourceFile, piece: _Piece) -> str:
    if piece not in cell.derived:
        from IPython.core.inputtransformer2 import TransformerManager

        try:  # not with the shell's own transformers, to which the user may have added some with effects
            cell.derived[piece] = TransformerManager().transform_cell(piece.text)  # type: ignore[no-untyped-call]
        except Exception:  # nor did IPython run such a cell
            cell.derived[piece] = ""
    return str(cell.derived[piece])


def _origin(cell: SourceFile, piece: _Piece) -> CellOrigin:
    reading = _reading(cell)
    is_moved = piece.column is not None or any(reading.margins) or reading.joined
    return CellOrigin(cell.path, piece.line - 1, dict(_moves(cell, piece)) if is_moved else None)


def _moves(cell: SourceFile, piece: _Piece) -> Iterator[tuple[Span, Span]]:
    """Each node's place in the compiled piece, after the shift of its lines, and its place in the cell."""
    reading = _reading(cell)

    def compiled(line: int, column: int) -> tuple[int, int]:
        dropped = sum(piece.line < joined <= line for joined in reading.joined)
        return line - dropped, column - (reading.margins[line - 1] if piece.column is None else piece.column)

    for node in ast.walk(cell.tree):
        if isinstance(node, ast.stmt | ast.expr) and node.lineno >= piece.line:
            real = span_of(node)
            if piece.column is None or real.line == piece.line:
                yield Span(*compiled(*real[:2]), *compiled(*real[2:])), real
