"""Read a file for checking, or say exactly why it cannot be."""

from __future__ import annotations

import ast
import os

from gradwhy.source import files, notebooks
from gradwhy.source.files import SourceFile
from gradwhy.source.workspace import Workspace

LARGEST = 10_000_000  # bytes of source
DEEPEST = 500  # levels of the syntax tree
_TOO_LARGE = f"it has more than {LARGEST // 1_000_000} MB of source"
_TOO_DEEP = f"it is nested more than {DEEPEST} levels deep"


class Unreadable(Exception):
    def __init__(self, path: str, reason: str, line: int | None = None) -> None:
        self.path, self.reason, self.line = path, reason, line


class Foreign(Unreadable):
    """A notebook in another language, which is no failure."""


def read(path: str, source: Workspace) -> tuple[list[SourceFile], list[Unreadable]]:
    """A file, or the cells of a notebook, with the parts that could not be read."""
    is_notebook = notebooks.is_notebook(path)
    try:
        if not is_notebook and os.path.getsize(path) > LARGEST:
            return [], [Unreadable(path, _TOO_LARGE)]
        with open(path, "rb") as stream:
            data = stream.read(-1 if is_notebook else LARGEST)
        texts = notebooks.cells(path, data) if is_notebook else {path: files.decode(data)}
    except notebooks.NotPython as error:
        return [], [Foreign(path, str(error))]
    except OSError as error:
        return [], [Unreadable(path, (error.strerror or "it cannot be read").lower())]
    except UnicodeDecodeError as error:
        return [], [Unreadable(path, f"it is not valid {error.encoding}", data.count(b"\n", 0, error.start) + 1)]
    except (ValueError, SyntaxError) as error:
        return [], [Unreadable(path, getattr(error, "msg", str(error)), 1 if isinstance(error, SyntaxError) else None)]
    if sum(map(len, texts.values())) > LARGEST:
        return [], [Unreadable(path, _TOO_LARGE)]
    parts = [SourceFile(name, text, source) for name, text in texts.items()]
    notebooks.link(parts)
    return parts, [problem for part in parts if (problem := _parse(part))]


def _parse(file: SourceFile) -> Unreadable | None:
    vars(file)["tree"] = ast.Module([], [])
    try:
        tree = file.parse()
    except SyntaxError as error:
        return Unreadable(file.path, error.msg, error.lineno)
    except ValueError as error:
        return Unreadable(file.path, str(error))
    except (RecursionError, MemoryError):
        return Unreadable(file.path, _TOO_DEEP)
    if _is_too_deep(tree):
        return Unreadable(file.path, _TOO_DEEP)
    vars(file)["tree"] = tree
    return None


def _is_too_deep(tree: ast.Module) -> bool:
    """Each level takes a character at least, so short statements need no look inside."""
    level: list[ast.AST] = list(tree.body)
    for depth in range(DEEPEST):
        level = [
            child
            for node in level
            if not _is_short(node, DEEPEST - depth)
            for child in ast.iter_child_nodes(node)
        ]  # fmt: skip
        if not level:
            return False
    return True


def _is_short(node: ast.AST, room: int) -> bool:
    line = getattr(node, "lineno", None)
    return line is not None and line == node.end_lineno and node.end_col_offset - node.col_offset < room  # type: ignore[attr-defined]
