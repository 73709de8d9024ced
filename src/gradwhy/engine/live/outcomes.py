"""Follow one file as `check` does, and keep only what outlasts the analysis: its marks, and what they rest on."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gradwhy.engine.checker import roomy
from gradwhy.engine.live.shelf import Borrowed, Shelf, Stamp, stamp_of
from gradwhy.engine.proving import Proved, Prover
from gradwhy.engine.settings import Settings, settings_for
from gradwhy.model.errors import UsageError, our_bug
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import EntryPoint
from gradwhy.report import terminal
from gradwhy.report.text import short_path
from gradwhy.rules import registry
from gradwhy.source.comments import ignore_comments
from gradwhy.source.files import SourceFile
from gradwhy.source.notebooks import file_of
from gradwhy.source.workspace import Workspace
from gradwhy.symbolic import reading
from gradwhy.trace.places import Frame

BAD_COMMENT = "bad-comment"  # stands for the rule, in the mark on a comment that names none

_IGNORED = re.compile(r"gradwhy:\s*ignore\s*\[([^\]\n]*)\]")
_STYLE = terminal.Style(width=80)


class Extent(NamedTuple):
    """Characters of one line, which count from 0. Lines count from 1."""

    file: str
    line: int
    first: int
    last: int


@dataclass(frozen=True, eq=False)
class MarkedFinding:
    """A finding with all that it takes to show it."""

    finding: Finding
    place: Extent
    related: list[tuple[Extent, str]]
    report: str
    texts: dict[str, str]  # of the files and cells that its places and edits count in
    alone: EntryPoint | None = None  # as in `Proved`


@dataclass(eq=False)
class FileOutcome:
    marks: list[MarkedFinding] = field(default_factory=list)
    stamps: dict[str, Stamp] = field(default_factory=dict)  # each file that was looked for
    texts: dict[str, str] = field(default_factory=dict)  # each file or cell that was read
    entered: set[EntryPoint] = field(default_factory=set)
    trains: bool = False
    bad_setting: str = ""
    notes: list[str] = field(default_factory=list)

    def mentions(self, name: str) -> bool:
        return any(name in text for text in self.texts.values())


class _Reading(Workspace):
    """The files of one analysis. The resolver reads through `file`, so it too sees unsaved text."""

    def __init__(self, shelf: Shelf, outcome: FileOutcome) -> None:
        super().__init__()
        self._shelf, self._outcome = shelf, outcome
        self._parts: dict[str, list[Borrowed]] = {}

    def parts(self, path: str) -> list[Borrowed]:
        if path not in self._parts:
            self._outcome.stamps[path], self._parts[path] = stamp_of(path), []
            try:
                self._parts[path] = self._shelf.lend(path, self)
            except reading.Unreadable as problem:
                self._outcome.notes.append(f"cannot check {short_path(path)}: {problem.reason}")
            self._outcome.texts |= {part.path: self.adopt(part).text for part in self._parts[path]}
        return self._parts[path]

    def module(self, path: str) -> SourceFile | None:
        return next((part for part in self.parts(path) if not part.problem), None)

    def file(self, path: str) -> SourceFile:
        self.parts(file_of(path))
        return super().file(path)


def follow(path: str, shelf: Shelf) -> FileOutcome:
    outcome = FileOutcome()

    def failed(error: Exception) -> None:
        outcome.notes.append(f"cannot check {short_path(path)}: {our_bug(error)}")

    with roomy():
        try:
            source = _Reading(shelf, outcome)
            parts, settings = source.parts(path), _settings(os.path.dirname(path), outcome)
            prover = Prover(source, source.module)
            outcome.trains = prover.may_train(parts)
            findings = prover.follow(parts, failed) if outcome.trains else []
            wanted = [proved for proved in findings if settings.wants(proved.finding, source)]
            outcome.marks += [_mark(proved, source, outcome.texts) for proved in wanted]
            outcome.entered = prover.entered
            outcome.marks += [mark for part in parts for mark in _bad_comments(part, outcome.texts)]
            outcome.notes += prover.notes
        except Exception as error:  # one odd text must not end the server
            failed(error)
    shelf.tidy(outcome.texts)
    return outcome


def _settings(folder: str, outcome: FileOutcome) -> Settings:
    tables = (str(above / "pyproject.toml") for above in (Path(folder), *Path(folder).parents))
    outcome.stamps |= {table: stamp_of(table) for table in tables}
    try:
        return settings_for(folder)
    except UsageError as error:
        outcome.bad_setting = str(error)
        return Settings()


def _mark(proved: Proved, source: Workspace, texts: dict[str, str]) -> MarkedFinding:
    finding = proved.finding

    def stretch(frame: Frame) -> Extent:
        first, last = terminal.columns_of(frame, source)
        return Extent(frame.file, max(1, frame.line), first, max(first, last))

    related = [(stretch(label.frame), label.text) for label in finding.labels]
    return MarkedFinding(
        finding, stretch(finding.cause), related, terminal.render(finding, source, _STYLE), texts, proved.alone
    )


def _bad_comments(file: Borrowed, texts: dict[str, str]) -> Iterator[MarkedFinding]:
    # Tokenizing costs more than parsing, so it waits for a name that looks wrong.
    named = {name.strip() for names in _IGNORED.findall(file.text) for name in names.split(",")}
    if named <= {*registry.NAMES} or file.problem:
        return
    for number, rules in ignore_comments(file).items():
        try:
            for rule in filter(None, rules or ()):
                registry.known(rule)
        except UsageError as error:
            line = file.line(number)
            place = Extent(file.path, number, line.rfind("#", 0, line.rfind("gradwhy:")), len(line))
            yield MarkedFinding(
                Finding(BAD_COMMENT, "warning", str(error), Frame(file.path, number)), place, [], "", texts
            )
