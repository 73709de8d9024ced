"""Follow `torch.multiprocessing.spawn` into its processes."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gradwhy.hosts.reporter import Reporter, temporary_folder
from gradwhy.model.errors import Enough
from gradwhy.model.findings import Finding, Summary
from gradwhy.report.files import ReportFiles
from gradwhy.session import Session
from gradwhy.source.settings import Settings

_MODULE = "torch.multiprocessing.spawn"


@dataclass
class Workers:
    """Travels to each worker, in place of the function with which torch starts it."""

    settings: Settings
    reports: ReportFiles
    steps: float
    folder: str = ""

    def follow(self) -> None:
        module = vars(sys.modules[_MODULE])
        start = module["_wrap"]
        self.folder = os.path.join(temporary_folder(), f".gradwhy-job-{os.urandom(8).hex()}")
        module["_wrap"] = functools.partial(_start_worker, self)
        module["_wrap_unwatched"] = start

    def run(self, function: Callable[..., Any], rank: int, *arguments: Any) -> None:
        from gradwhy.hosts.job import Job

        reporter = Reporter(self.reports, "", Job(self.folder, rank, name=str(os.getpid())).join())

        def announce(finding: Finding) -> None:
            reporter.announce(finding, session.findings, session.summary())

        def stop() -> None:
            raise Enough

        session = Session(self.settings, announce, reporter.console.say, self.steps, stop, "html" in self.reports.paths)
        session.start()
        died = False
        try:
            function(rank, *arguments)
        except Enough:
            pass
        except Exception as error:
            died = True
            session.explain(error)
            raise
        finally:
            session.conclude()
            session.stop()
            if reporter.job is not None:
                reporter.check_out(session.findings, session.summary(), died)

    def results(self) -> tuple[list[Finding], Summary] | None:
        if not os.path.isdir(self.folder):
            return None
        from gradwhy.hosts.job import Job

        job = Job(self.folder, 0)
        try:
            return job.merged()
        finally:
            job.close()


def _start_worker(workers: Workers, function: Callable[..., Any], *rest: Any) -> None:
    module = vars(importlib.import_module(_MODULE))
    module.get("_wrap_unwatched", module["_wrap"])(functools.partial(workers.run, function), *rest)
