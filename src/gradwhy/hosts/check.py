"""`gradwhy check`: find faults without running anything."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import re
import sys
from collections.abc import Callable, Iterator

from gradwhy.hosts.console import Console, write_output
from gradwhy.model.errors import UsageError
from gradwhy.model.findings import Finding, Summary
from gradwhy.model.places import Frame
from gradwhy.report import terminal
from gradwhy.report.files import ReportFiles
from gradwhy.report.text import place, short_path
from gradwhy.rules.phrases import plural
from gradwhy.source import files
from gradwhy.source.discovery import sources_under
from gradwhy.source.files import SourceFile
from gradwhy.source.settings import Settings, check_comments
from gradwhy.symbolic import reading
from gradwhy.symbolic.interpreter import TRAINS, Interpreter, find_module

_FRAMES = 8 * reading.DEEPEST
_FILES_A_COLLECTION = 500
_IMPORTS = re.compile(r"^(?:from|import) ([\w.]+)", re.MULTILINE)


class Check:
    def __init__(self, settings_for: Callable[[str], Settings]) -> None:
        self._settings_for = functools.cache(settings_for)
        self._found: dict[tuple[str, str, int], Finding] = {}
        self._imported: dict[str, SourceFile | None] = {}
        self.summary = Summary()
        self.problems: list[str] = []
        self.checked = 0

    @property
    def findings(self) -> list[Finding]:
        return sorted(self._found.values(), key=lambda finding: finding.cause[:2])

    def cannot(self, path: str, reason: str, line: int | None = None) -> None:
        self.problems.append(f"cannot check {place(Frame(path, line)) if line else short_path(path)}: {reason}")

    def file(self, path: str) -> None:
        parts, problems = reading.read(path)
        for problem in problems:
            self.cannot(problem.path, problem.reason, problem.line)
        if self.checked % _FILES_A_COLLECTION == _FILES_A_COLLECTION - 1:
            gc.collect(0)
        self.checked += bool(parts) and not problems
        for part in parts:
            try:
                check_comments(part)
            except UsageError as error:
                self.problems.append(str(error))
        settings = self._settings_for(os.path.dirname(path))
        if not any(TRAINS.search(part.text) or self._starts_training(part) for part in parts):
            return
        found: list[Finding] = []
        program = Interpreter(self._module, found)
        try:
            program.follow([files.adopt(part) for part in parts])
        except Exception as error:  # one odd file must not cost the report on the others
            if os.environ.get("GRADWHY_DEBUG"):
                raise
            self.cannot(path, f"a bug in gradwhy ({type(error).__name__}: {error})")
        if not program.complete:
            self.summary.blind_spots.append(f"{short_path(path)} is too involved to follow to its end")
        for finding in {finding.key: finding for finding in reversed(found)}.values():
            if settings.wants(finding):
                self._found.setdefault(finding.key, finding)
            else:
                self.summary.suppressed += 1

    def _starts_training(self, file: SourceFile) -> bool:
        """A script that builds the model, and hands it to a module of the project with the loop."""
        if os.path.isfile(os.path.join(os.path.dirname(file.path), "__init__.py")) and "__main__" not in file.text:
            return False
        paths = (find_module(file.path, name, 0) for name in _IMPORTS.findall(file.text))
        return any((module := self._module(path)) and TRAINS.search(module.text) for path in paths if path)

    def _module(self, path: str) -> SourceFile | None:
        if path not in self._imported:
            parts, problems = reading.read(path)
            self._imported[path] = files.adopt(parts[0]) if parts and not problems else None
        return self._imported[path]


def check(paths: list[str], settings_for: Callable[[str], Settings], reports: ReportFiles) -> int:
    job, console = Check(settings_for), Console()
    named = [sources_under(path, job.cannot) if os.path.isdir(path) else [os.path.abspath(path)] for path in paths]
    with _roomy():
        for path in dict.fromkeys(path for group in named for path in group):
            job.file(path)
    if not job.checked and not job.problems:
        job.problems.append(f"no Python file or notebook to check in {', '.join(paths)}")
    findings, style = job.findings, terminal.Style.of(sys.stdout)
    text = "".join(terminal.render(finding, style) + "\n" for finding in findings)
    write_output(text.encode(sys.stdout.encoding or "utf-8", "backslashreplace"))
    notes = [f"note: {spot}" for spot in job.summary.blind_spots]
    job.summary.blind_spots += job.problems
    job.problems += reports.write(findings, job.summary)
    for line in (*job.problems, *notes):
        console.say(line)
    if job.checked:
        verdict = terminal.counted(findings) or "no faults found"
        silenced = f" ({job.summary.suppressed} silenced)" * bool(job.summary.suppressed)
        console.say(
            f"{verdict} in {plural(job.checked, 'file')}{silenced}" + "; `gradwhy run` sees more" * (not findings)
        )
    return 2 if job.problems else int(bool(findings))


@contextlib.contextmanager
def _roomy() -> Iterator[None]:
    """Room for deep syntax trees, and no collector that searches them again and again."""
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
