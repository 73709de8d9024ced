"""The files in a job's folder through which its ranks compare their weights."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from gradwhy.engine.launchers import seat_from
from gradwhy.engine.meeting import Folder
from gradwhy.engine.ranks import Job
from gradwhy.model.findings import Summary
from gradwhy.report.files import ReportFiles
from gradwhy.trace.replicas import RankLog

_START = "weights-"


class FolderBoard:
    def __init__(self, folder: Folder, began: float, leave: Callable[[], object] = lambda: None) -> None:
        """What was posted before `began` is of earlier workers, which had the same folder."""
        self._folder, self._began, self.leave = folder, began, leave

    def post(self, log: RankLog) -> None:
        self._folder.write(f"{_START}{log.rank}", (time.time(), log))

    def read(self) -> list[RankLog]:
        return [log for posted, log in self._folder.read(_START) if posted >= self._began]


def own_board() -> FolderBoard | None:
    """For a host whose ranks do not meet anyway, as each reports for itself."""
    seat = seat_from(os.environ)
    job = seat and Job.find(seat, ReportFiles({}), "watched weights")
    if not job:
        return None
    return FolderBoard(job.folder, 0.0, lambda: job.finish([], Summary(), False, lambda *_: None, lambda *_: None))
