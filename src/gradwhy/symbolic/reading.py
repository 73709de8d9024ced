"""Read a file for checking, or say exactly why it cannot be."""

from __future__ import annotations

import ast
import os
from itertools import accumulate

from gradwhy.source import notebooks
from gradwhy.source.files import SourceFile
from gradwhy.source.text import decode
from gradwhy.source.trees import children
from gradwhy.source.workspace import Workspace

LARGEST = 10_000_000  # bytes of source
DEEPEST = 500  # levels of the syntax tree
_PLACED = ast.stmt, ast.expr
_TOO_LARGE = f"it has more than {LARGEST // 1_000_000} MB of source"
_TOO_DEEP = f"it is nested more than {DEEPEST} levels deep"


class Unreadable(Exception):
    def __init__(self, path: str, reason: str, line: int | None = None) -> None:
        self.path, self.reason, self.line = path, reason, line


class Foreign(Unreadable):
    """A notebook in another language, which is no failure."""


def read(path: str, source: Workspace) -> tuple[list[SourceFile], list[Unreadable]]:
    """A file, or the cells of a notebook, with the parts that could not be read."""
    try:
        parts = [SourceFile(name, text, source) for name, text in texts_of(path).items()]
    except Unreadable as problem:
        return [], [problem]
    notebooks.link(parts)
    return parts, [found for part in parts if (found := parse(part))]


def texts_of(path: str) -> dict[str, str]:
    """The text of a file on disk, or those of its cells, by their paths. Raises `Unreadable`."""
    is_notebook = notebooks.is_notebook(path)
    try:
        size = os.path.getsize(path)
        if not is_notebook and size > LARGEST:
            raise Unreadable(path, _TOO_LARGE)
        with open(path, "rb") as stream:
            data = stream.read(-1 if is_notebook else size or LARGEST)  # a pipe has no size
        texts = notebooks.cells(path, data) if is_notebook else {path: decode(data)}
    except notebooks.NotPython as error:
        raise Foreign(path, str(error)) from None
    except OSError as error:
        raise Unreadable(path, (error.strerror or "it cannot be read").lower()) from None
    except UnicodeDecodeError as error:
        raise Unreadable(path, f"it is not valid {error.encoding}", data.count(b"\n", 0, error.start) + 1) from None
    except (ValueError, SyntaxError) as error:
        line = 1 if isinstance(error, SyntaxError) else None
        raise Unreadable(path, getattr(error, "msg", str(error)), line) from None
    return within_limit(path, texts)


def within_limit(path: str, texts: dict[str, str]) -> dict[str, str]:
    """The texts themselves. Raises `Unreadable` if they are too long."""
    if sum(map(len, texts.values())) > LARGEST:
        raise Unreadable(path, _TOO_LARGE)
    return texts


def parse(file: SourceFile) -> Unreadable | None:
    """Give a file its tree. It gets an empty one where there is a problem."""
    vars(file)["tree"] = ast.Module([], [])
    try:
        tree = file.parse()
    except SyntaxError as error:
        return Unreadable(file.path, error.msg, error.lineno)
    except ValueError as error:
        return Unreadable(file.path, str(error))
    except (RecursionError, MemoryError):
        return Unreadable(file.path, _TOO_DEEP)
    if _is_too_deep(tree, file.lines):
        return Unreadable(file.path, _TOO_DEEP)
    vars(file)["tree"] = tree
    return None


def _is_too_deep(tree: ast.Module, lines: list[str]) -> bool:
    """Each level takes a character at least, so short statements need no look inside."""
    lengths = [0, *accumulate(map(len, lines))]
    level: list[ast.AST] = list(tree.body)
    for depth in range(DEEPEST):
        level = [child for node in level if not _is_short(node, DEEPEST - depth, lengths) for child in children(node)]
        if not level:
            return False
    return True


def _is_short(node: ast.AST, room: int, lengths: list[int]) -> bool:
    if not isinstance(node, _PLACED) or getattr(node, "decorator_list", None):
        return False
    last = node.end_lineno
    return last is not None and last < len(lengths) and lengths[last] - lengths[node.lineno - 1] < room
