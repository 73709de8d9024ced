"""Follow source files without running them, and gather what the rules make of that."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import re
import sys
from collections.abc import Callable, Iterator

from gradwhy.engine.settings import Settings, comment_problems
from gradwhy.model.errors import our_bug
from gradwhy.model.findings import Finding, Summary
from gradwhy.model.places import Frame
from gradwhy.model.proofs import Proof
from gradwhy.report.text import place, short_path
from gradwhy.rules import registry
from gradwhy.source.discovery import sources_under
from gradwhy.source.files import SourceFile
from gradwhy.source.notebooks import file_of
from gradwhy.source.resolver import find_module
from gradwhy.source.workspace import Workspace
from gradwhy.symbolic import reading
from gradwhy.symbolic.interpreter import TRAINS, Interpreter

_FRAMES = 8 * reading.DEEPEST

_FILES_A_COLLECTION = 500

_IMPORTS = re.compile(r"^(?:from|import) ([\w.]+)", re.MULTILINE)


class Checker:
    def __init__(self, settings_for: Callable[[str], Settings]) -> None:
        self._settings_for = functools.cache(settings_for)
        self._found: dict[tuple[str, str, int], Finding] = {}
        self._imported: dict[str, SourceFile | None] = {}
        self.source = Workspace()
        self.summary = Summary()
        self.problems: list[str] = []
        self.unchecked: dict[str, str] = {}  # the problems that left a file out, each with that file
        self.checked = self.skipped = 0

    @property
    def findings(self) -> list[Finding]:
        return sorted(self._found.values(), key=lambda finding: finding.cause[:2])

    def check(self, paths: list[str]) -> None:
        """Check these files, and the sources in these folders."""
        named = [sources_under(path, self.cannot) if os.path.isdir(path) else [os.path.abspath(path)] for path in paths]
        with _roomy():
            for path in dict.fromkeys(path for group in named for path in group):
                self.file(path)
        if not (self.checked or self.skipped or self.problems):
            self.problems.append(f"no Python file or notebook to check in {', '.join(paths)}")
            self.unchecked[self.problems[-1]] = ""

    def cannot(self, path: str, reason: str, line: int | None = None) -> None:
        self.problems.append(f"cannot check {place(Frame(path, line)) if line else short_path(path)}: {reason}")
        self.unchecked[self.problems[-1]] = file_of(path)

    def file(self, path: str) -> None:
        parts, problems = reading.read(path, self.source)
        for problem in problems:
            if isinstance(problem, reading.Foreign):
                self.skipped += 1
                self.summary.blind_spots.append(f"skipped {short_path(path)}: {problem.reason}")
                return
            self.cannot(problem.path, problem.reason, problem.line)
        if self.checked % _FILES_A_COLLECTION == _FILES_A_COLLECTION - 1:
            gc.collect(0)
        self.checked += not problems
        self.problems += comment_problems(parts)
        settings = self._settings_for(os.path.dirname(path))
        if not any(TRAINS.search(part.text) or self._starts_training(part) for part in parts):
            return
        found: list[Finding] = []
        proofs: list[Proof] = []
        interpreter = Interpreter(self._module, proofs)
        try:
            try:
                interpreter.follow([self.source.adopt(part) for part in parts])
            finally:
                found += [finding for proof in proofs for finding in registry.findings_of(proof, self.source)]
        except Exception as error:  # one odd file must not cost the report on the others
            self.cannot(path, our_bug(error))
        if not interpreter.complete:
            self.summary.blind_spots.append(f"{short_path(path)} is too involved to follow to its end")
        for finding in {finding.key: finding for finding in reversed(found)}.values():
            if settings.wants(finding, self.source):
                self._found.setdefault(finding.key, finding)
            else:
                self.summary.suppressed += 1

    def _starts_training(self, file: SourceFile) -> bool:
        """Whether a file is a script that builds the model, and hands it to a module of the project with the loop."""
        if os.path.isfile(os.path.join(os.path.dirname(file.path), "__init__.py")) and "__main__" not in file.text:
            return False
        paths = (find_module(file.path, name, 0) for name in _IMPORTS.findall(file.text))
        return any((module := self._module(path)) and TRAINS.search(module.text) for path in paths if path)

    def _module(self, path: str) -> SourceFile | None:
        if path not in self._imported:
            parts, problems = reading.read(path, self.source)
            self._imported[path] = self.source.adopt(parts[0]) if parts and not problems else None
        return self._imported[path]


@contextlib.contextmanager
def _roomy() -> Iterator[None]:
    """Make room for deep syntax trees, with no collector that searches them again and again."""
    limit, collects = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(limit, _FRAMES))
    gc.disable()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        gc.freeze()
        if collects:
            gc.enable()
