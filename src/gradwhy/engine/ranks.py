"""One report for the processes of a job. They meet through files, so no collective call is added and none can hang."""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import platform
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from gradwhy.engine.launchers import LAUNCHERS, temporary_folder
from gradwhy.model.findings import Finding, Summary
from gradwhy.report.files import ReportFiles, replace_file

_PATIENCE = 3.0  # seconds that a failed rank gives the others, before its launcher kills them

_IDENTITY = (
    "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID", "SLURM_STEP_ID",
)  # fmt: skip


Speak = Callable[[list[Finding], Summary], object]


def _may_stem_from_another_rank(finding: Finding) -> bool:
    return finding.evidence.get("origin") == "another-rank"


def _has_an_origin(finding: Finding) -> bool:
    return "origin" in finding.evidence and not _may_stem_from_another_rank(finding)


def _is_explained(finding: Finding, others: Iterable[Finding]) -> bool:
    """A NaN that one rank makes spoils the weights of all. Only that rank can tell where it was born."""
    return _may_stem_from_another_rank(finding) and any(map(_has_an_origin, others))


@dataclass
class RankReport:
    rank: int
    host: str = field(default_factory=platform.node)
    findings: list[Finding] = field(default_factory=list)
    summary: Summary = field(default_factory=Summary)
    done: bool = False


@dataclass
class Job:
    folder: str
    rank: int
    local_size: int = 1
    name: str = ""  # of this process's entry

    @classmethod
    def from_environment(cls, reports: ReportFiles) -> Job | None:
        for names in LAUNCHERS:
            rank, size, local = (int(text) if (text := os.environ.get(name, "")).isdigit() else None for name in names)
            if rank is not None and size and size > 1:
                one_machine = local == size
                words = [os.environ.get(name) for name in _IDENTITY] + [str(os.getppid() if one_machine else size)]
                # Other machines can only be met on the disk that the report goes to.
                beside = [os.path.dirname(path) for path in reports.paths.values() if not path.startswith("/dev/")]
                parent = beside[0] if beside and not one_machine else temporary_folder()
                digest = hashlib.sha256(repr(words).encode()).hexdigest()[:16]
                return cls(os.path.join(parent, f".gradwhy-job-{digest}"), rank, local or 1, str(rank)).join()
        return None

    def join(self) -> Job | None:
        """The job itself, or None if its folder cannot be had or is someone else's: its entries are pickles."""
        try:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            status = os.lstat(self.folder)
        except OSError:
            return None
        if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            return None
        self._post(RankReport(self.rank))
        return self

    def announce(
        self, finding: Finding, findings: list[Finding], summary: Summary, show: Callable[[Finding], None], write: Speak
    ) -> None:
        """Post this rank's findings. The first rank that meets a fault shows it, and each writes the merged report."""
        if _may_stem_from_another_rank(finding):
            self._wait_until(lambda: any(_has_an_origin(other) for other in self.merged()[0]))
        with self._locked():
            known = self.merged()[0]
            if all(other.key != finding.key for other in known) and not _is_explained(finding, known):
                show(replace(finding, ranks=[self.rank]))
            self._post(RankReport(self.rank, findings=findings, summary=summary))
            if self._is_open:
                write(*self.merged())

    def check_out(self, findings: list[Finding], summary: Summary, died: bool) -> None:
        self._post(RankReport(self.rank, findings=findings, summary=summary, done=True))
        if died:
            self._wait_until(self._all_done)

    def finish(self, findings: list[Finding], summary: Summary, died: bool, last_word: Speak) -> None:
        """Check out. The last process to finish speaks for all, or the first to die."""
        self.check_out(findings, summary, died)
        with self._locked():
            if self._is_open and (died or self._all_done()):
                last_word(*self.merged())
                self.close()

    @property
    def _is_open(self) -> bool:
        return os.path.isdir(self.folder)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the job's lock. It never waits for long: the holder may have been killed."""
        lock, deadline = os.path.join(self.folder, "lock"), time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            try:
                os.mkdir(lock)
                break
            except FileExistsError:
                time.sleep(0.01)
            except OSError:
                break
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                os.rmdir(lock)

    def _post(self, entry: RankReport) -> None:
        with contextlib.suppress(OSError):
            replace_file(os.path.join(self.folder, f"rank-{self.name}"), pickle.dumps(entry))

    def _entries(self) -> list[RankReport]:
        found = []
        with contextlib.suppress(OSError):
            for name in os.listdir(self.folder):
                if name.startswith("rank-"):
                    with open(os.path.join(self.folder, name), "rb") as stream:
                        found.append(pickle.load(stream))
        return sorted(found, key=lambda entry: entry.rank)

    def _all_done(self) -> bool:
        entries = self._entries()
        here = sum(entry.host == platform.node() for entry in entries)
        return here >= self.local_size and all(entry.done for entry in entries)

    def _wait_until(self, has_happened: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while self._is_open and not has_happened() and time.monotonic() < deadline:
            time.sleep(0.02)

    def merged(self) -> tuple[list[Finding], Summary]:
        entries = self._entries()
        findings: dict[tuple[str, str, int], Finding] = {}
        for entry in entries:
            for finding in entry.findings:
                ranks = findings.setdefault(finding.key, replace(finding, ranks=[])).ranks
                ranks += [entry.rank] * (entry.rank not in ranks)
        summary = max((entry.summary for entry in entries), key=lambda summary: summary.passes, default=Summary())
        summary.blind_spots = list(dict.fromkeys(spot for entry in entries for spot in entry.summary.blind_spots))
        if running := [str(entry.rank) for entry in entries if not entry.done]:
            summary.blind_spots.append(f"these ranks had not finished: {', '.join(running)}")
        return [one for one in findings.values() if not _is_explained(one, findings.values())], summary

    def close(self) -> None:
        """Remove the folder. It is renamed first, so that no rank finds it half empty and reports that."""
        with contextlib.suppress(OSError):
            os.rename(self.folder, doomed := f"{self.folder}-{os.getpid()}")
            shutil.rmtree(doomed)
