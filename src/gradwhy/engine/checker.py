"""Follow source files without running them, and gather what the rules make of that."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Iterator
from itertools import islice

from gradwhy.engine.proving import Proved, Prover
from gradwhy.engine.settings import Settings, comment_problems
from gradwhy.model.errors import our_bug
from gradwhy.model.findings import Finding, Summary
from gradwhy.report.text import place, short_path
from gradwhy.source.discovery import sources_under
from gradwhy.source.files import SourceFile
from gradwhy.source.notebooks import file_of
from gradwhy.source.workspace import Workspace
from gradwhy.symbolic import reading
from gradwhy.trace.places import Frame

_FRAMES = 8 * reading.DEEPEST
_OBJECTS_A_COLLECTION = 2_000_000
_BATCH = 6  # files that are parsed in a row, while the parser is in the processor's caches
_Read = tuple[list[SourceFile], list[reading.Unreadable]]


class Checker:
    def __init__(self, settings_for: Callable[[str], Settings]) -> None:
        self._read_settings, self._settings = settings_for, dict[str, Settings]()
        self._found: dict[tuple[str, str, int], Finding] = {}
        self._proved: list[tuple[Proved, bool]] = []  # and whether the settings want it
        self._imported: dict[str, SourceFile | None] = {}
        self._ahead: dict[str, _Read] = {}
        self.source = Workspace()
        self.prover = Prover(self.source, self._module)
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
        with roomy():
            pending = iter(dict.fromkeys(path for group in named for path in group))
            while batch := list(islice(pending, _BATCH)):
                self._ahead = {path: reading.read(path, self.source) for path in batch if path not in self._imported}
                for path in batch:
                    self.file(path)
            gc.freeze()  # the process is about to end, and need not search the trees first
        for proved, is_wanted in self._proved:
            if proved.alone not in self.prover.entered:
                self.summary.suppressed += not is_wanted
                if is_wanted:
                    self._found.setdefault(proved.finding.key, proved.finding)
        if not (self.checked or self.skipped or self.problems):
            self.problems.append(f"no Python file or notebook to check in {', '.join(paths)}")
            self.unchecked[self.problems[-1]] = ""

    def cannot(self, path: str, reason: str, line: int | None = None) -> None:
        self.problems.append(f"cannot check {place(Frame(path, line)) if line else short_path(path)}: {reason}")
        self.unchecked[self.problems[-1]] = file_of(path)

    def file(self, path: str) -> None:
        known = self._imported.get(path)
        parts, problems = ([known], []) if known else self._read(path)
        for problem in problems:
            if isinstance(problem, reading.Foreign):
                self.skipped += 1
                self.summary.blind_spots.append(f"skipped {short_path(path)}: {problem.reason}")
                return
            self.cannot(problem.path, problem.reason, problem.line)
        if gc.get_count()[0] > _OBJECTS_A_COLLECTION:
            gc.collect(0)
        self.problems += comment_problems(parts)
        settings = self._settings_for(os.path.dirname(path))
        is_training, unchecked = self.prover.may_train(parts), len(self.unchecked)
        findings = self.prover.follow(parts, lambda error: self.cannot(path, our_bug(error))) if is_training else []
        self.checked += not problems and len(self.unchecked) == unchecked
        self._proved += [(proved, settings.wants(proved.finding, self.source)) for proved in findings]
        for part in parts if path not in self._imported else ():
            if findings:
                part.drop_syntax()  # the report needs only its lines
            else:
                self.source.release(part)

    def _settings_for(self, folder: str) -> Settings:
        if folder not in self._settings:
            above = os.path.dirname(folder)
            is_as_above = above != folder and not os.path.isfile(os.path.join(folder, "pyproject.toml"))
            self._settings[folder] = self._settings_for(above) if is_as_above else self._read_settings(folder)
        return self._settings[folder]

    def _read(self, path: str) -> _Read:
        return self._ahead.pop(path, None) or reading.read(path, self.source)

    def _module(self, path: str) -> SourceFile | None:
        if path not in self._imported:
            parts, problems = self._read(path)
            self._imported[path] = self.source.adopt(parts[0]) if parts and not problems else None
        return self._imported[path]


@contextlib.contextmanager
def roomy() -> Iterator[None]:
    """Make room for deep syntax trees, with no collector that searches them again and again."""
    limit, collects = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(limit, _FRAMES))
    gc.disable()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if collects:
            gc.enable()
