"""One contained run of the program, in a process of its own."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import pickle
import sys
import threading
import time
from abc import ABC, abstractmethod
from builtins import open as _open  # the trial's own `open` works on its view
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

from gradwhy import sandbox
from gradwhy.engine.session import Session, live_tally
from gradwhy.engine.settings import Settings
from gradwhy.launch.imports import after_import
from gradwhy.launch.program import Program
from gradwhy.launch.reruns import follow_reruns
from gradwhy.launch.seeds import Seeds
from gradwhy.model.errors import UpdateLimit
from gradwhy.model.findings import Finding
from gradwhy.model.trials import Ending, Trial
from gradwhy.repair.input import PipedInput, Replay
from gradwhy.source.workspace import Workspace

MORE_UPDATES = 20  # that a repaired program must get through after the fault
_PATIENCE = 10.0  # seconds; a program that trains for no longer is seen to its end
_TRIALS_PATIENCE = 3.0  # the same for an edited program, once it has come far enough
_REPORT_EVERY = 0.2  # seconds
_SPAWN = "torch.multiprocessing.spawn"
_FIRST_LOOK = 64  # updates, enough for the rules that judge a whole run
PASSES_AN_UPDATE = 32
RESULT, PROGRESS = "result.pickle", "progress"
UNWATCHED_RANKS = "the program started other ranks, which a trial does not watch; `gradwhy run` watches them"


class Goal(NamedTuple):
    """What a trial of an edit has to show."""

    updates: int
    looks_at: int = 0  # the step of the fault
    hopeless: tuple[str, str, int, str | None] | None = None  # the rule, file, line and variable of the old finding


@dataclass
class Request:
    program: Program
    settings: Settings
    timeout: float
    steps: int | None = None
    pictures: bool = False
    goal: Goal | None = None  # None for the first run, which looks for faults
    texts: dict[str, str] = field(default_factory=dict)  # of edited files and cells
    contents: dict[str, bytes] = field(default_factory=dict)  # of edited files, encoded
    seeds: list[int] = field(default_factory=list)
    offline: bool = False
    piped: PipedInput | None = None
    maps: bool = False  # it is for `gradwhy map`, and not for `fix`
    measures_apart: bool = True  # a map may run extra passes


class ContainedRun(ABC):
    """Runs the program in the sandbox with pinned seeds, writes what it showed, and ends the process."""

    def __init__(self, request: Request, scratch: str, session: Session) -> None:
        self._request, self._scratch, self._session = request, scratch, session
        self._seeds, self._input = Seeds(request.seeds), Replay(request.piped)
        self._error: BaseException | None = None  # that ended the program
        self._is_explained = self._has_ranks = self._has_workers = False
        self._process, self._ending = os.getpid(), threading.RLock()

    @abstractmethod
    def _started(self) -> None:
        """Recording has begun, and the program is about to."""

    @abstractmethod
    def _completed(self, trial: Trial) -> Trial:
        """The trial with what this kind of run measures."""

    def main(self) -> NoReturn:
        request, session = self._request, self._session
        sandbox.contain(self._scratch, request.contents, request.offline)
        for path, text in request.texts.items():
            session.source.supply(path, text)
        self._seeds.pin()
        self._input.install()
        follow_reruns(self._start_rank)
        after_import(_SPAWN, self._notice_workers)
        session.start()
        self._started()
        watchdog = threading.Timer(request.timeout, self._end, ["timeout"])
        watchdog.daemon = True
        watchdog.start()
        threading.excepthook = lambda arguments: self._failed_in_thread(arguments.exc_value)
        try:
            request.program.run(session.source, session.search_also, contained=True)
            threading._shutdown()  # type: ignore[attr-defined]
        except BaseException as error:
            if not isinstance(error, SystemExit) or error.code not in (None, 0):
                self._fail(error)
        self._end("finished")

    def _start_rank(
        self, command: list[str], environment: dict[str, str], local_size: int, start: Callable[[list[str]], Any]
    ) -> Any:
        self._has_ranks = True
        return start(command)

    def _notice_workers(self) -> None:
        context = sys.modules[_SPAWN].ProcessContext
        join = context.join

        @functools.wraps(join)
        def noted_join(*arguments: Any, **options: Any) -> Any:
            self._has_workers = True
            return join(*arguments, **options)

        context.join = noted_join

    def _enough(self) -> None:
        self._end("enough")

    def _failed_in_thread(self, error: BaseException | None) -> None:
        if error is not None and not isinstance(error, SystemExit):
            self._fail(error)

    def _fail(self, error: BaseException) -> NoReturn:
        self._error = error
        if os.getpid() == self._process:
            self._is_explained = bool(self._session.explain(error) or self._session.explain_failure())
        first, *rest = str(error).split("\n")
        line = first or next(filter(None, reversed(rest)), "")  # a worker's error comes at the end of its traceback
        self._end("failed", f"{type(error).__name__}: {line}"[:300])

    def _end(self, ending: Ending, error: str = "") -> NoReturn:
        if os.getpid() != self._process:  # a child that the program forked
            os._exit(ending == "failed")
        try:
            with self._ending:
                trial = self._completed(Trial(ending, error))
                trial.is_explained = self._is_explained
                # Where this process trains, its workers may only have prepared data.
                if self._has_ranks or (self._has_workers and not trial.summary.passes):
                    trial.summary.blind_spots.append(UNWATCHED_RANKS)
                trial.seeds, trial.sources = self._seeds.chosen, self._session.source.texts()
                trial.refusals, trial.wanted_input = sandbox.refused(), self._input.was_missed
                trial.connections = sandbox.connections()
                with _open(os.path.join(self._scratch, RESULT), "wb") as stream:
                    pickle.dump(trial, stream)
        finally:
            os._exit(0)


class RepairTrial(ContainedRun):
    def __init__(self, request: Request, scratch: str) -> None:
        from gradwhy.record.measures import Measures

        source = Workspace()
        self._measures = Measures(source, self._check_progress, request.goal.looks_at if request.goal else 0)
        session = Session(
            request.settings,
            source,
            self._found,
            limit=UpdateLimit(request.steps or math.inf, self._enough),
            pictures=request.pictures and request.goal is None,
            tally=live_tally if request.program.is_notebook else None,
            overhear=self._measures.handlings.observe,
        )
        super().__init__(request, scratch, session)
        self._began = self._reported = time.monotonic()
        self._training_began: float | None = None
        self._found_at: int | None = None
        self._is_hopeless = False

    def _started(self) -> None:
        self._measures.recorder = self._session.recorder

    @property
    def _progress(self) -> int:
        return max(self._session.updates, len(self._measures.losses) // PASSES_AN_UPDATE)

    def _found(self, finding: Finding) -> None:
        goal, self._found_at = self._request.goal, self._progress
        self._is_hopeless |= goal is not None and goal.hopeless == (*finding.key, finding.variable)

    def _check_progress(self) -> None:
        request, now = self._request, time.monotonic()
        self._training_began = self._training_began or now
        if now - self._reported > _REPORT_EVERY:
            self._reported = now
            # It is not kept open: the program may close that descriptor, and get its number for a file.
            with contextlib.suppress(OSError), _open(os.path.join(self._scratch, PROGRESS), "wb") as stream:
                stream.write(b"%d" % self._progress)
        if request.goal is not None:
            required, patience = request.goal.updates, _TRIALS_PATIENCE
        else:
            required, patience = max(_FIRST_LOOK, (self._found_at or 0) + MORE_UPDATES), _PATIENCE
            if now - self._began > request.timeout / 2:  # the trials need time to come as far
                self._enough()
        may_stop = not request.steps and (request.goal is not None or self._found_at is not None)
        if self._is_hopeless or (may_stop and self._progress >= required and now - self._training_began > patience):
            self._enough()

    def _completed(self, trial: Trial) -> Trial:
        session, measures, recorder = self._session, self._measures, self._session.recorder
        session.conclude()
        session.stop()
        error = self._error
        return replace(
            trial,
            diagnoses=session.diagnoses,
            summary=session.summary(),
            progress=self._progress,
            losses=list(measures.losses),
            weights=measures.roster.weights,
            failed_at=recorder.records.sites.of_traceback(error.__traceback__).stack if recorder and error else (),
        )
