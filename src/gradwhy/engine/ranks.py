"""One report for the processes of a job. They meet through files, so no collective call is added and none can hang."""

from __future__ import annotations

import copy
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from gradwhy.engine.launchers import Seat
from gradwhy.engine.meeting import PATIENCE, Entry, Folder, meet
from gradwhy.engine.processes import Process
from gradwhy.model.findings import UNEXPLAINED, Finding, Summary
from gradwhy.report.files import ReportFiles, is_file

_PARENTS_PATIENCE = 10.0  # seconds for the ranks that it started; one may be waiting for it to end
_RANKS_NAMED = 16

Speak = Callable[[list[Finding], Summary], object]


def _may_stem_from_another_rank(finding: Finding) -> bool:
    return finding.evidence.get("origin") == "another-rank"


def _has_an_origin(finding: Finding) -> bool:
    return "origin" in finding.evidence and not _may_stem_from_another_rank(finding)


def _is_explained(finding: Finding, others: Iterable[Finding]) -> bool:
    """A NaN that one rank makes spoils the weights of all. Only that rank can tell where it was born."""
    return _may_stem_from_another_rank(finding) and any(map(_has_an_origin, others))


def _listed(ranks: list[int]) -> str:
    more = len(ranks) - _RANKS_NAMED
    return ", ".join(map(str, ranks[:_RANKS_NAMED])) + f" and {more} more" * (more > 0)


def merged(entries: list[Entry], size: int = 0) -> tuple[list[Finding], Summary]:
    findings: dict[tuple[str, str, int], Finding] = {}
    for entry in entries:
        for finding in entry.findings:
            ranks = findings.setdefault(finding.key, replace(finding, ranks=[])).ranks
            ranks += [entry.rank] * (entry.rank not in ranks)
    summaries = [entry.summary for entry in entries]
    summary = copy.deepcopy(max(summaries, key=lambda summary: summary.passes, default=Summary()))
    for other in summaries:
        summary.take_doubts_of(other)
    errors = (entry.summary.exception for entry in sorted(entries, key=lambda entry: entry.posted))
    summary.exception = next(filter(None, errors), None)  # the first is the cause of the others
    if running := [entry.rank for entry in entries if not entry.done]:
        summary.blind_spots.append(f"these ranks had not finished: {_listed(running)}")
        summary.unchecked += summary.blind_spots[-1:] * (summary.exception is None)
    if absent := sorted(set(range(size)) - {entry.rank for entry in entries}):
        summary.blind_spots.append(f"nothing was heard from these ranks: {_listed(absent)}")
    return [one for one in findings.values() if not _is_explained(one, findings.values())], summary


class Job:
    """One process's part in a job."""

    def __init__(self, folder: Folder, seat: Seat, entry: Entry) -> None:
        self.folder, self.seat, self._entry = folder, seat, entry
        self._children: list[Process] = []
        self._is_posted = True
        self._aftermath: set[tuple[str, str, int]] = set()
        self._reports_at_start = self._state_of_reports() if folder.exists else None

    @classmethod
    def find(cls, seat: Seat, reports: ReportFiles, program: str) -> Job | None:
        """Join the job that a launcher has started. None if its ranks have no place to meet."""
        entry = Entry(seat.rank, reports)
        folder = meet(seat, entry, program)
        return None if folder is None else cls(folder, seat, entry)

    @classmethod
    def at(cls, path: str, seat: Seat, reports: ReportFiles) -> Job | None:
        """Join the job of the process that started this one, in the folder that it named."""
        folder, entry = Folder(path), Entry(seat.rank, reports)
        if not seat.size and not folder.make():  # the first worker makes it
            return None
        folder.post(entry)
        return cls(folder, seat, entry)

    def adopt(self, process: int) -> None:
        """Wait at the end for a rank that this one has started."""
        self._children.append(Process.of(process))

    @property
    def has_children(self) -> bool:
        return bool(self._children)

    def post(self, findings: list[Finding], summary: Summary, done: bool = False, fails: bool = False) -> None:
        findings = [finding for finding in findings if finding.key not in self._aftermath]
        self._entry = replace(self._entry, findings=findings, summary=summary, done=done, fails=fails)
        if self.seat.size and not self.folder.exists and not self._another_has_spoken():
            self.folder.make()  # the program has cleared the folder around it
        self._is_posted = self.folder.post(self._entry)

    def update(self, findings: list[Finding], summary: Summary, write: Speak) -> None:
        """Post what this rank has so far, and write the merged report."""
        with self.folder.locked():
            self._post_and_write(findings, summary, write)

    def _post_and_write(self, findings: list[Finding], summary: Summary, write: Speak) -> bool:
        self.post(findings, summary)
        if entries := self.folder.entries():
            write(*merged(entries, self.seat.size))
        return bool(entries)

    def announce(
        self, finding: Finding, findings: list[Finding], summary: Summary, show: Callable[[Finding], None], write: Speak
    ) -> bool:
        """Post this rank's findings. The first rank that meets a fault shows it, and each writes the merged report.

        False if the job's report is closed.
        """
        if _may_stem_from_another_rank(finding):
            self._wait_until(lambda: any(_has_an_origin(other) for other in self._merged()[0]))
        with self.folder.locked():
            known = self._merged()[0]
            is_new = all(other.key != finding.key for other in known)
            if is_new and finding.rule == UNEXPLAINED and self._another_has_failed():
                self._aftermath.add(finding.key)  # a backward pass fails when a rank has left
                return True
            if is_new and not _is_explained(finding, known):
                show(replace(finding, ranks=[self.seat.rank]))
            return self._post_and_write(findings, summary, write)

    def check_out(self, findings: list[Finding], summary: Summary, fails: bool) -> None:
        self.post(findings, summary, True, fails)
        if fails:  # give the others time before their launcher kills them
            self._wait_until(lambda: self._are_over(self.folder.entries()))

    def finish(
        self, findings: list[Finding], summary: Summary, fails: bool, write: Speak, last_word: Speak
    ) -> tuple[list[Finding], Summary]:
        """Check out, and return the job's findings and summary so far.

        The last process to finish speaks for all, or the first whose failure ends them all. Each of the others writes
        the report, as the last may never get there.
        """
        if self._children and not fails:
            with suppress(KeyboardInterrupt):
                self._wait_until(lambda: self._children_are_over(self.folder.entries()), _PARENTS_PATIENCE)
        if fails:
            self.check_out(findings, summary, fails)
        with self.folder.locked():
            if not fails:  # under the lock, or two ranks could each find that they are the last
                self.post(findings, summary, done=True)
            entries = self.folder.entries()
            if not self._is_posted and not self._another_has_spoken():
                entries = [*(entry for entry in entries if entry.name != self._entry.name), self._entry]
            if not entries:
                return findings, summary
            found, summary = merged(entries, self.seat.size)
            ends_all = fails and self.seat.ends_together
            if not (ends_all or self._are_over(entries)):
                write(found, summary)
                return found, summary
            last_word(found, summary)
            if ends_all or not (self.seat.is_one_machine and self._awaits_more(entries)):
                self.folder.remove()
            return found, summary

    def reports_of_others(self) -> list[ReportFiles]:
        """The report files that only other ranks were asked for."""
        asked = {path: kind for entry in self.folder.entries() for kind, path in entry.reports.paths.items()}
        own = self._entry.reports.paths.values()
        return [ReportFiles({kind: path}) for path, kind in asked.items() if path not in own and is_file(path)]

    def _merged(self) -> tuple[list[Finding], Summary]:
        return merged(self.folder.entries(), self.seat.size)

    def _are_over(self, entries: list[Entry]) -> bool:
        return all(entry.is_over for entry in entries) and self._children_are_over(entries)

    def _children_are_over(self, entries: list[Entry]) -> bool:
        done = {entry.process for entry in entries if entry.done}
        return all(child in done or child.has_ended for child in self._children)

    def _awaits_more(self, entries: list[Entry]) -> bool:
        """Whether a rank may be still to start, behind a slow wrapper."""
        return not self._children and len(entries) < self.seat.size

    def _another_has_failed(self) -> bool:
        entries = self.folder.entries()
        return any(entry.has_failed for entry in entries) if entries else self._another_has_spoken()

    def _another_has_spoken(self) -> bool:
        """Whether a folder that is gone was removed by a rank that failed, which has then written the report."""
        now = self._state_of_reports()
        return self.seat.ends_together and (not now or now != self._reports_at_start)

    def _state_of_reports(self) -> list[tuple[int, int] | None]:
        return [_state_of(path) for path in self._entry.reports.paths.values() if is_file(path)]

    def _wait_until(self, has_happened: Callable[[], bool], patience: float = PATIENCE) -> None:
        deadline = time.monotonic() + patience
        while self.folder.exists and not has_happened() and time.monotonic() < deadline:
            time.sleep(0.02)


def _state_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
