"""Follow `torch.multiprocessing.spawn` into its processes."""

from __future__ import annotations

import functools
import importlib
import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gradwhy.engine.launchers import Seat, temporary_folder
from gradwhy.engine.raised import described
from gradwhy.engine.session import Session
from gradwhy.engine.settings import Settings
from gradwhy.hosts.reporter import Reporter
from gradwhy.launch.program import Program
from gradwhy.model.errors import Enough, UpdateLimit
from gradwhy.model.findings import Finding, Summary
from gradwhy.model.streams import follow_redirections
from gradwhy.report.files import ReportFiles
from gradwhy.source.workspace import Workspace

_MODULE = "torch.multiprocessing.spawn"


@dataclass(eq=False, repr=False)
class Workers:
    """What a worker needs to watch itself. It travels there in place of the function with which torch starts it."""

    program: Program
    settings: Settings
    reports: ReportFiles
    steps: float
    folder: str = ""

    def follow(self, stop: Callable[[], None]) -> None:
        """`stop` is called when workers have ended at the limit of `--steps`."""
        module = vars(sys.modules[_MODULE])
        start = module["_wrap"]
        self.folder = os.path.join(temporary_folder(), f".gradwhy-job-{os.urandom(8).hex()}")
        module["_wrap"] = functools.partial(_start_worker, self)
        module["_wrap_unwatched"] = start
        join = module["ProcessContext"].join

        @functools.wraps(join)
        def join_or_stop(*arguments: Any, **options: Any) -> Any:
            have_ended = join(*arguments, **options)
            if have_ended and self.most_updates() >= self.steps:
                stop()  # or the program would wait for results that they never gave
            return have_ended

        if self.steps < math.inf:
            module["ProcessContext"].join = join_or_stop

    def run(self, function: Callable[..., Any], rank: int, *arguments: Any) -> None:
        from gradwhy.engine.ranks import Job

        follow_redirections()
        source = Workspace()
        reporter = Reporter(self.reports, source, "", Job.at(self.folder, Seat(rank), self.reports))

        def announce(finding: Finding) -> None:
            reporter.announce(finding, session.findings, session.summary())

        def withdraw(finding: Finding) -> None:
            reporter.withdraw(finding, session.findings, session.summary())

        def stop() -> None:
            raise Enough

        limit, pictures = UpdateLimit(self.steps, stop), self.reports.wants("html")
        session = Session(
            self.settings,
            source,
            announce,
            reporter.console.say,
            limit,
            pictures,
            withdraw=withdraw,
            job=lambda: reporter.job,
        )
        session.start()
        raised, is_whole = None, False
        try:
            function(rank, *arguments)
            is_whole = True
        except Enough:
            pass
        except Exception as error:
            raised = described(error, self.program.masked)
            session.explain(error)
            raise
        finally:
            session.conclude(not is_whole)
            session.stop()
            if reporter.job is not None:
                reporter.job.check_out(session.findings, replace(session.summary(), exception=raised), bool(raised))

    def most_updates(self) -> int:
        from gradwhy.engine.meeting import Folder

        return max((entry.summary.updates for entry in Folder(self.folder).entries()), default=0)

    def results(self) -> tuple[list[Finding], Summary] | None:
        if not os.path.isdir(self.folder):
            return None
        from gradwhy.engine.meeting import Folder
        from gradwhy.engine.ranks import merged

        folder = Folder(self.folder)
        try:
            return merged(folder.entries())
        finally:
            folder.remove()


def _start_worker(workers: Workers, function: Callable[..., Any], *rest: Any) -> None:
    module = vars(importlib.import_module(_MODULE))
    module.get("_wrap_unwatched", module["_wrap"])(functools.partial(workers.run, function), *rest)
