"""`gradwhy run`: start the program, show findings as they come, and end as the program would."""

from __future__ import annotations

import functools
import math
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from gradwhy.engine.launchers import Seat, has_rank, lightning_seat, seat_from
from gradwhy.engine.raised import described
from gradwhy.engine.session import Session, live_tally
from gradwhy.engine.settings import Settings, check_comments
from gradwhy.hosts.reporter import Reporter
from gradwhy.hosts.workers import Workers
from gradwhy.launch.program import Program, without_launcher
from gradwhy.launch.reruns import follow_reruns
from gradwhy.launch.torch_version import check_torch
from gradwhy.model.errors import Enough, UpdateLimit, UsageError
from gradwhy.model.findings import Finding, Summary
from gradwhy.model.imports import after_import
from gradwhy.model.streams import follow_redirections
from gradwhy.report.files import ReportFiles
from gradwhy.report.text import place
from gradwhy.source.workspace import Workspace


class Run:
    def __init__(self, program: Program, settings: Settings, reports: ReportFiles, steps: int | None) -> None:
        follow_redirections()
        self._program, self._source, self._steps = program, Workspace(), steps
        self._reporter = Reporter(reports, self._source, program.command("fix"))
        self._console = self._reporter.console
        self._workers = Workers(program, settings, reports, steps or math.inf)
        limit = UpdateLimit(steps or math.inf, self._stop)
        self._session = Session(
            settings,
            self._source,
            self._announce,
            self._console.say,
            limit,
            reports.wants("html"),
            live_tally if program.is_notebook else None,
            withdraw=self._withdraw,
            job=lambda: self._reporter.job,
        )
        self._process = os.getpid()
        self._stopping = self._is_over = False
        self._is_rerun = False
        self._blind_spots: list[str] = []

    def main_of_rerun(self, folder: str, seat: Seat) -> int:
        """Run as a rank that another `gradwhy run` has started."""
        from gradwhy.engine.ranks import Job

        self._reporter.job, self._reporter.fix_command = Job.at(folder, seat, self._reporter.reports), ""
        self._is_rerun = True
        return self.main()

    def main(self) -> int:
        self._program.check()
        check_torch()
        if os.path.isfile(self._program.target):
            check_comments(self._source.file(os.path.join(os.getcwd(), self._program.target)))
        self._watch_threads()
        self._watch_exits()
        self._reporter.reports.claim_streams()
        if not self._is_rerun and has_rank() and (seat := seat_from(os.environ)):
            self._join(seat)
        self._reporter.update([], Summary())
        follow_reruns(self._start_rank)
        after_import("torch", self._start)
        error = self._execute()
        if isinstance(error, UsageError):
            raise error
        status = _status(error)
        if os.getpid() == self._process:  # a child that the program forked ends without a report
            if error is not None and not isinstance(error, SystemExit | Enough):
                _show(error)
            status = self._finish(error, status)
        elif error is not None:
            raise error
        if isinstance(error, KeyboardInterrupt):
            sys.excepthook = lambda *_: None  # shown above; Python must still end by the signal
            raise error
        if isinstance(error, SystemExit) and error.code not in (None, 0):
            raise error
        return status

    def _join(self, seat: Seat) -> None:
        from gradwhy.engine.ranks import Job

        reporter = self._reporter
        reporter.job = Job.find(seat, reporter.reports, self._program.target)
        if reporter.job is None:
            self._blind_spots = [f"the ranks have no folder to meet in, so this is about rank {seat.rank} only"]
        else:
            reporter.fix_command = ""  # `fix` watches one process only

    def _start_rank(
        self, command: list[str], environment: dict[str, str], local_size: int, start: Callable[[list[str]], Any]
    ) -> Any:
        from gradwhy.hosts.rank_command import watched

        if self._reporter.job is None:
            self._join(lightning_seat(environment, local_size, 0))
        if (job := self._reporter.job) is None:
            return start(command)
        job.post(self._session.findings, self._session.summary())  # so that no rank shows these again
        rank = lightning_seat(environment, local_size, int(environment["LOCAL_RANK"])).rank
        seat = job.seat._replace(rank=rank)
        process = start(
            watched(command, self._session.settings, self._reporter.reports, self._steps, job.folder.path, seat)
        )
        job.adopt(process.pid)
        return process

    def _start(self) -> None:
        self._session.start()
        self._workers.follow(self._stop)

    def _execute(self) -> BaseException | None:
        try:
            self._program.run(self._source, self._session.search_also)
        except BaseException as error:
            return error.with_traceback(without_launcher(error.__traceback__))
        return None

    def _finish(self, error: BaseException | None, status: int, waits: bool = True) -> int:
        session = self._session
        if error is not None and status:
            self._explain(error)
        if waits and not status and not self._stopping:
            _wait_for_threads()
        self._is_over = True
        if self._stopping and not self._is_rerun:
            updates = max(session.updates, self._workers.most_updates())
            self._console.say(f"stopped after {updates} updates, as --steps asked")
        session.conclude(self._stopping or bool(status))
        session.stop()
        findings, summary = session.findings, session.summary()
        if spawned := self._workers.results():
            findings = list({finding.key: finding for finding in (*findings, *spawned[0])}.values())
            summary.absorb(spawned[1])
            summary.parameters = summary.parameters or spawned[1].parameters
            summary.exception = spawned[1].exception
        if error is not None and status and summary.exception is None:
            summary.exception = described(error, self._program.masked)
        summary.blind_spots += self._blind_spots
        died = bool(status) and not isinstance(error, KeyboardInterrupt)
        is_strict = session.settings.strict
        job = self._reporter.job
        fails = died or (is_strict and bool(findings) and not (job and job.has_children))
        whole = self._reporter.close(findings, summary, fails)
        return status or int(is_strict and (whole.verdict != "clean" if whole else bool(findings)))

    def _explain(self, error: BaseException) -> None:
        shown = {finding.key for finding in self._session.findings}
        for cause in self._session.explain(error) or self._session.explain_failure():
            if cause.key in shown:
                self._console.say(f"this error follows from the {cause.rule} at {place(cause.cause)}, reported above")
                for note in cause.notes[-2:] if "alive" in cause.evidence else ():  # memory has run out since
                    self._console.say(f"note: {note}")

    def _announce(self, finding: Finding) -> None:
        self._reporter.announce(finding, self._session.findings, self._session.summary())

    def _withdraw(self, finding: Finding) -> None:
        self._reporter.withdraw(finding, self._session.findings, self._session.summary())

    def _stop(self) -> None:
        swallowed, self._stopping = self._stopping, True
        if not swallowed and threading.current_thread() is threading.main_thread():
            raise Enough
        status = self._finish(None, 0)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        os._exit(status)

    def _watch_threads(self) -> None:
        previous = threading.excepthook

        def hook(arguments: threading.ExceptHookArgs) -> None:
            previous(arguments)
            if arguments.exc_value is not None:
                self._session.explain(arguments.exc_value)
            if isinstance(arguments.exc_value, Exception):
                error = described(arguments.exc_value)
                self._session.unchecked.append(
                    f"a thread ended with {error.type} at {error.place or 'no line of yours'}"
                )

        threading.excepthook = hook

    def _watch_exits(self) -> None:
        """`os._exit` runs no handler, so the run would end without a verdict, and with the status 0."""
        leave = os._exit

        @functools.wraps(leave)
        def exit_at_once(status: int) -> NoReturn:
            try:
                if os.getpid() == self._process and not self._is_over:
                    status = self._finish(SystemExit(status), status, waits=False)
            finally:
                leave(status)

        exit_at_once.__module__ = "os"  # where pickle looks for it
        os._exit = exit_at_once


def _status(error: BaseException | None) -> int:
    if error is None or isinstance(error, Enough):
        return 0
    if isinstance(error, SystemExit):
        return error.code if isinstance(error.code, int) else int(error.code is not None)
    return 1


def _show(error: BaseException) -> None:
    with suppress(Exception):
        sys.stdout.flush()
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except Exception:
        sys.__excepthook__(type(error), error, error.__traceback__)


def _wait_for_threads() -> None:
    """Wait, as Python does, for training that goes on in a thread after the script's last line."""
    with suppress(KeyboardInterrupt):
        threading._shutdown()  # type: ignore[attr-defined]
