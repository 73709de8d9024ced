"""The folder in which the ranks of one job post their findings, and how each finds the right one."""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import shutil
import time
from builtins import open as _open  # programs and their tests replace `open`
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gradwhy.engine.launchers import Seat, temporary_folder
from gradwhy.engine.processes import Process
from gradwhy.model.findings import Finding, Summary
from gradwhy.report.files import ReportFiles, is_file, replace_file

PATIENCE = 3.0  # seconds that one rank waits for another, which may have been killed
_LATEST_FOLLOWER = 60.0  # seconds after the other ranks have ended, in a job without a name
_LATEST_ARRIVAL = 1800.0  # seconds after the ranks on other machines; torch waits no longer for a rank


@dataclass
class Entry:
    """What one process has posted."""

    rank: int
    reports: ReportFiles
    process: Process = field(default_factory=lambda: Process.of(os.getpid()))
    joined: float = field(default_factory=time.time)
    posted: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    summary: Summary = field(default_factory=Summary)
    done: bool = False
    fails: bool = False

    @property
    def name(self) -> str:
        return f"rank-{self.rank}-{_digest(self.process)}"

    @property
    def is_over(self) -> bool:
        return self.done or self.process.has_ended

    @property
    def has_failed(self) -> bool:
        return self.fails if self.done else self.process.has_ended


@dataclass(frozen=True)
class Folder:
    path: str

    @property
    def exists(self) -> bool:
        return os.path.isdir(self.path)

    @property
    def is_ours(self) -> bool:
        """Whether nobody else can write to it. Its entries are pickles."""
        try:
            status = os.lstat(self.path)
        except OSError:
            return False
        return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)

    def make(self) -> bool:
        with contextlib.suppress(OSError):
            os.mkdir(self.path, 0o700)
        return self.is_ours

    def post(self, entry: Entry) -> bool:
        entry.posted = time.time()
        return self.write(entry.name, entry)

    def write(self, name: str, value: object) -> bool:
        try:
            replace_file(os.path.join(self.path, name), pickle.dumps(value))
        except OSError:
            return False
        return True

    def withdraw(self, entry: Entry) -> None:
        with contextlib.suppress(OSError):
            os.remove(os.path.join(self.path, entry.name))

    def entries(self) -> list[Entry]:
        return sorted(self.read("rank-"), key=lambda entry: entry.rank)

    def read(self, start: str) -> list[Any]:
        """What the files hold whose names begin so."""
        found = []
        for name in _names(self.path, start) if self.is_ours else ():
            # A machine that went down may have left half of one.
            with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
                with _open(os.path.join(self.path, name), "rb") as stream:
                    found.append(pickle.load(stream))
        return found

    def locked(self) -> contextlib.AbstractContextManager[None]:
        return _holding(os.path.join(self.path, "lock"))

    def remove(self) -> None:
        """It is renamed first, so that no rank finds it half empty and reports that."""
        with contextlib.suppress(OSError):
            os.rename(self.path, doomed := f"{self.path}.{os.getpid()}")
            shutil.rmtree(doomed)


def meet(seat: Seat, entry: Entry, program: str) -> Folder | None:
    """Post a first entry in the folder of its job. None if no folder can be had."""
    # Jobs that have neither a name nor a port differ at most in what they were asked to do.
    task = () if seat.name or seat.has_port else (os.getcwd(), *entry.reports.paths.values())
    user = os.getuid() if hasattr(os, "getuid") else 0
    stem = f".gradwhy-job-{_digest((user, seat.size, seat.name, seat.shared, os.path.basename(program), task))}-"
    # Other machines can only be met on the disk that the report goes to.
    beside = [os.path.dirname(path) for path in entry.reports.paths.values() if is_file(path)]
    temporary = temporary_folder()
    for parent in filter(None, (seat.home, temporary, *beside) if seat.is_one_machine else (*beside, temporary)):
        with _holding(os.path.join(parent, stem + "lock")):
            folder = _choose(os.path.abspath(parent), stem, seat)
            if folder.make() and folder.post(entry):
                return folder
    return None


def _choose(parent: str, stem: str, seat: Seat) -> Folder:
    """The first folder that awaits this rank, or a new one. Jobs that look alike are numbered."""
    numbers = sorted(int(end) for name in _names(parent, stem) if (end := name.removeprefix(stem)).isdecimal())
    chosen = None
    for folder in (Folder(os.path.join(parent, f"{stem}{number}")) for number in numbers):
        if not folder.is_ours:
            continue
        for entry in _left_behind(folder.entries(), seat):
            folder.withdraw(entry)
        if not (entries := folder.entries()):
            folder.remove()
        elif chosen is None and _awaits(entries, seat):
            chosen = folder
    remaining = [number for number in numbers if os.path.lexists(os.path.join(parent, f"{stem}{number}"))]
    return chosen or Folder(os.path.join(parent, f"{stem}{max(remaining, default=-1) + 1}"))


def _left_behind(entries: list[Entry], seat: Seat) -> list[Entry]:
    """The entries of an earlier job. A quick rank of this one may also have ended before the others began."""
    ended = [entry for entry in entries if entry.process.has_ended]
    others = [entry for entry in entries if not any(entry is one for one in ended)]
    killed = [entry.rank for entry in ended if not entry.done]
    if killed and any(entry.process.is_here for entry in others):
        return []  # they were alive when those came, which would have cleared them away otherwise
    if seat.rank in killed and len(entries) >= seat.size:
        return entries  # with those of other machines, whose processes cannot be seen
    began = min((entry.joined for entry in others), default=time.time())
    earlier = [entry for entry in ended if entry.posted <= began]
    is_old = not seat.name and all(entry.posted < began - _LATEST_FOLLOWER for entry in earlier)
    return earlier if is_old or any(not entry.done or entry.rank == seat.rank for entry in earlier) else []


def _awaits(entries: list[Entry], seat: Seat) -> bool:
    is_current = any(entry.process.is_here or entry.joined > time.time() - _LATEST_ARRIVAL for entry in entries)
    return (is_current or bool(seat.name)) and all(entry.rank != seat.rank for entry in entries)


@contextlib.contextmanager
def _holding(lock: str) -> Iterator[None]:
    """Hold a lock. It never waits for long: the holder may have been killed."""
    deadline = time.monotonic() + PATIENCE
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


def _names(folder: str, start: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.startswith(start)]
    except OSError:
        return []


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
