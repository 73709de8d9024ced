"""The texts of a program's files, each as it was when it ran."""

from __future__ import annotations

import ast
import linecache
import sys
import weakref
from builtins import open as _open  # programs and their tests replace `open`
from collections.abc import Iterable, Mapping
from types import CodeType, MappingProxyType

from gradwhy.source.compiled import Relocation, is_compiled_from, relocation_of
from gradwhy.source.files import SourceFile
from gradwhy.source.text import decode
from gradwhy.trace.places import Frame, RevisedPath, cell_of, revision_of

_NO_TEXTS: Mapping[str, str] = MappingProxyType({})


class Workspace:
    """Reads each file when it is first asked for, and again when code arrives that was compiled from another text.

    A plain path means a file's first text. A later one has a `RevisedPath`, which the frames of its code carry.
    """

    def __init__(self, program: Mapping[str, str] = _NO_TEXTS) -> None:
        self._versions: dict[str, list[SourceFile]] = {}
        self._program: dict[str, SourceFile] = {}
        self._supplied: set[str] = set()
        self._notebooks: dict[str, list[SourceFile]] = {}
        self._last_code: dict[tuple[object, ...], weakref.ref[CodeType]] = {}
        self.seen_calls: dict[Frame, set[Frame]] = {}  # from each call that was seen to run, to lines of what it called
        for path, text in program.items():
            self.include(path, text)

    @property
    def files(self) -> list[SourceFile]:
        """The user's files and cells that have run, each in its newest version."""
        return list(self._program.values())

    def texts(self) -> dict[str, str]:
        return {file.path: file.text for file in self.files}

    def file(self, path: str) -> SourceFile:
        """The text that a frame's path stands for; an empty one where there is none."""
        if path not in self._versions:
            text = _read(path)
            self.adopt(SourceFile(path, _cached(path) if text is None else text, self))
        versions = self._versions[path]
        if len(versions) == 1:
            return versions[0]
        return next((file for file in versions if revision_of(file.path) == revision_of(path)), versions[0])

    def statement_at(self, frame: Frame) -> ast.stmt | None:
        return self.file(frame.file).statement_at(frame)

    def supply(self, path: str, text: str) -> None:
        """Give the text of a cell, or of a file that is not as it is on disk. The first one given stays."""
        if path not in self._supplied:
            self._supplied.add(path)
            self._versions[path] = [SourceFile(path, text, self)]

    def adopt(self, file: SourceFile) -> SourceFile:
        """The one copy of a file that all findings refer to: this one, unless its path is known."""
        return self._versions.setdefault(file.path, [file])[0]

    def include(self, path: str, text: str | None = None) -> SourceFile:
        """The newest version of a file, which now counts as the program's. It is read at once, before any edit."""
        if path not in self._program:
            if text is not None:
                self.supply(path, text)
            file = self._program[path] = self.file(path)
            notebook, number = cell_of(path)
            if number is not None:
                file.namespace = self._notebooks.setdefault(notebook, [])
                file.namespace.append(file)
                file.namespace.sort(key=lambda cell: cell_of(cell.path)[1] or 0)
        return self._program[path]

    def release(self, file: SourceFile) -> None:
        """Free a file that no finding refers to."""
        self._versions.pop(file.path, None)
        self._program.pop(file.path, None)
        file.namespace = []

    def focus(self, files: Iterable[SourceFile]) -> None:
        """Let these be the program's files, and no others. `check` follows many programs in one workspace."""
        self._program = {file.path: file for file in files}

    def include_from_kernel(self, path: str, text: str) -> SourceFile:
        """Code that a running kernel has among its variables. It may give a later cell the same number."""
        known = self._versions.setdefault(path, [])
        file = next((file for file in known if file.text == text), None)
        if file is None:
            file = SourceFile(RevisedPath.of(path, text) if known else path, text, self)
            known.append(file)
            self._supplied.add(path)
        if file not in self._notebooks.get("", ()):
            file.namespace = self._notebooks.setdefault("", [])
            file.namespace.append(file)
        self._program[path] = file
        return file

    def include_code(self, code: CodeType) -> tuple[SourceFile, Relocation | None]:
        """The version of its file that some code was compiled from, as far as any that can be had fits it.

        With it comes the way to the code's true positions, where they are not its own.
        """
        path = code.co_filename
        current = self.include(path)
        replaces = self._replaces_its_twin(code)
        text = None if path in self._supplied else _read(path)
        versions = self._versions[path]
        if text is None or (text == current.text and len(versions) == 1 and not _is_autoreloading()):
            return current, None
        on_disk = next((file for file in versions if file.text == text), None)
        on_disk = on_disk or SourceFile(RevisedPath.of(path, text), text, self)
        # A file that is edited during the training has not run, though its unchanged functions fit too.
        likeliest = (on_disk, current) if replaces else (current, on_disk)
        fitting = next((file for file in (*likeliest, *versions) if is_compiled_from(file, code)), None)
        relocation = None if fitting else relocation_of(on_disk, code)
        if fitting is on_disk or relocation:
            fitting = self._program[path] = on_disk
            versions += [on_disk] * (on_disk not in versions)
        return fitting or current, relocation

    def _replaces_its_twin(self, code: CodeType) -> bool:
        """Whether the same function was seen as another object, so that its file has been run again."""
        key = code.co_filename, code.co_name, code.co_firstlineno, code.co_code
        twin, self._last_code[key] = self._last_code.get(key), weakref.ref(code)
        return twin is not None and twin() is not code


def _is_autoreloading() -> bool:
    """Whether code may differ from a text that has not changed since we first read it."""
    return "IPython.extensions.autoreload" in sys.modules


def _cached(path: str) -> str:
    """The text of code that has no file, or lies in an archive."""
    try:
        return "".join(linecache.getlines(path))
    except Exception:  # it tries the file too, and lets the errors of an odd codec through
        return ""


def _read(path: str) -> str | None:
    try:
        with _open(path, "rb") as stream:
            return decode(stream.read())
    except (OSError, SyntaxError, ValueError):
        return None
