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
import traceback
from abc import ABC, abstractmethod
from builtins import open as _open  # the trial's own `open` works on its view
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

from gradwhy import sandbox
from gradwhy.engine.raised import chain_of, described, innermost_place
from gradwhy.engine.session import Session, live_tally
from gradwhy.engine.settings import Settings
from gradwhy.launch.program import Program
from gradwhy.launch.reruns import follow_reruns
from gradwhy.launch.seeds import Seeds
from gradwhy.model.errors import UpdateLimit
from gradwhy.model.findings import Finding
from gradwhy.model.imports import after_import
from gradwhy.model.trials import Ending, Trial
from gradwhy.model.words import listed
from gradwhy.repair import stops
from gradwhy.repair.input import PipedInput, Replay
from gradwhy.report.text import place, short_path
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import PASSES_A_STEP

MORE_UPDATES = 20  # that a repaired program must get through after the fault
_PATIENCE = 10.0  # seconds; a program that trains for no longer is seen to its end
_TRIALS_PATIENCE = 3.0  # the same for an edited program, once it has come far enough
_REPORT_EVERY = 0.2  # seconds
_SPAWN = "torch.multiprocessing.spawn"
_FIRST_LOOK = 64  # updates, enough for the rules that judge a whole run
_LOOK_EVERY = 0.1  # seconds
RESULT, PROGRESS, GAPS = "result.pickle", "progress", "gaps"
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
    offline: bool = True
    channel: int = -1  # a descriptor that leads to the supervisor
    piped: PipedInput | None = None
    maps: bool = False  # it is for `gradwhy map`, and not for `fix`
    measures_apart: bool = True  # a map may run extra passes


class ContainedRun(ABC):
    """Runs the program in the sandbox with pinned seeds, writes what it showed, and ends the process."""

    def __init__(self, request: Request, scratch: str, session: Session) -> None:
        self._request, self._scratch, self._session = request, scratch, session
        self._seeds, self._input = Seeds(request.seeds), Replay(request.piped)
        self._error: BaseException | None = None  # that ended the program
        self._is_explained = self._was_refused = self._has_ranks = self._has_workers = False
        self._process, self._ending = os.getpid(), threading.RLock()

    def _started(self) -> None:  # noqa: B027
        """Recording has begun, and the program is about to."""

    @abstractmethod
    def _completed(self, trial: Trial) -> Trial:
        """The trial with what this kind of run measures."""

    def main(self) -> NoReturn:
        request, session = self._request, self._session
        self._guards = sandbox.contain(self._scratch, request.contents, request.offline, request.channel)
        self._tell(GAPS, self._guards.gaps)
        for path, text in request.texts.items():
            session.source.supply(path, text)
        self._seeds.pin()
        self._input.install()
        follow_reruns(self._start_rank)
        after_import(_SPAWN, self._notice_workers)
        session.start()
        self._started()
        threading.Thread(target=self._keep_time, args=[threading.get_ident()], daemon=True).start()
        threading.excepthook = lambda arguments: self._failed_in_thread(arguments.exc_value)
        try:
            request.program.run(session.source, session.search_also, contained=True)
            threading._shutdown()  # type: ignore[attr-defined]
        except BaseException as error:
            if not isinstance(error, SystemExit) or error.code not in (None, 0):
                self._fail(error)
        self._end("finished")

    def _tell(self, name: str, text: str) -> None:
        """Leave a word for the server. No file is kept open: the program may close that descriptor, and reuse it."""
        with contextlib.suppress(OSError), _open(os.path.join(self._scratch, name), "wb") as stream:
            stream.write(text.encode() + b"\n")

    def _keep_time(self, main_thread: int) -> None:
        """The start-up has `timeout` seconds, and so has the training."""
        session, limit = self._session, self._request.timeout
        began = moved = time.monotonic()
        passes = 0
        while (now := time.monotonic()) < began + limit:
            if session.passes != passes:
                began, moved, passes = began if passes else now, now, session.passes
            threading.Event().wait(_LOOK_EVERY)
        frame = sys._current_frames().get(main_thread)
        where = innermost_place(reversed(list(traceback.walk_stack(frame))) if frame else ())
        session.unchecked.append(
            stops.out_of_time(limit, passes, session.updates, now - moved, place(where) if where else "")
        )
        self._end("timeout")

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
            self._was_refused = not self._is_explained and sandbox.is_the_trials_doing(chain_of(error))
        first, *rest = self._request.program.masked(str(error)).split("\n")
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
                    trial.gaps.append(UNWATCHED_RANKS)
                trial.seeds, trial.sources = self._seeds.chosen, self._session.source.texts()
                trial.wanted_input, trial.was_refused = self._input.was_missed, self._was_refused
                if self._error is not None:
                    trial.summary.exception = described(self._error, self._request.program.masked)
                trial.gaps += self._stale_files()
                trial.summary.blind_spots += trial.gaps
                with _open(os.path.join(self._scratch, RESULT), "wb") as stream:
                    pickle.dump(trial, stream)
        finally:
            os._exit(0)

    def _stale_files(self) -> list[str]:
        """Without a supervisor, native code that we do not know reads the real file."""
        paths = () if self._guards.is_supervised else sandbox.overwritten(self._scratch)
        edited = set(map(os.path.realpath, self._request.contents))
        names = [short_path(path) for path in paths if path not in edited]
        shown = listed([*names[:3], *[f"{len(names) - 3} more"] * (len(names) > 3)])
        doubt = f"on this system, native code that read {shown} may have got the real file, not the trial's"
        return [doubt] if names else []


class RepairTrial(ContainedRun):
    def __init__(self, request: Request, scratch: str) -> None:
        from gradwhy.monitor.trial.measures import Measures

        source = Workspace()
        self._measures = Measures(source, self._check_progress, request.goal.looks_at if request.goal else 0)
        session = Session(
            request.settings,
            source,
            self._found,
            warn=lambda _: self._enough(),
            limit=UpdateLimit(request.steps or math.inf, self._enough),
            pictures=request.pictures and request.goal is None,
            tally=live_tally if request.program.is_notebook else None,
            trial=self._measures,
        )
        super().__init__(request, scratch, session)
        self._reported = time.monotonic()
        self._training_began: float | None = None
        self._found_at: int | None = None
        self._is_hopeless = False

    @property
    def _progress(self) -> int:
        return max(self._session.updates, len(self._measures.losses) // PASSES_A_STEP)

    def _found(self, finding: Finding) -> None:
        goal, self._found_at = self._request.goal, self._progress
        self._is_hopeless |= goal is not None and goal.hopeless == (*finding.key, finding.variable)

    def _check_progress(self) -> None:
        request, now = self._request, time.monotonic()
        self._training_began = self._training_began or now
        if now - self._reported > _REPORT_EVERY:
            self._reported = now
            self._tell(PROGRESS, str(self._progress))
        if request.goal is not None:
            required, patience = request.goal.updates, _TRIALS_PATIENCE
        else:
            required, patience = max(_FIRST_LOOK, (self._found_at or 0) + MORE_UPDATES), _PATIENCE
            if now - self._training_began > request.timeout / 2:  # the trials need time to come as far
                self._enough()
        required = max(required, self._session.updates_for_a_verdict)
        may_stop = not request.steps and (request.goal is not None or self._found_at is not None)
        if self._is_hopeless or (may_stop and self._progress >= required and now - self._training_began > patience):
            self._enough()

    def _completed(self, trial: Trial) -> Trial:
        session, measures, recorder = self._session, self._measures, self._session.recorder
        session.conclude(trial.ending != "finished")
        session.stop()
        error = self._error
        return replace(
            trial,
            diagnoses=session.diagnoses,
            set_aside=session.set_aside,
            summary=session.summary(),
            progress=self._progress,
            losses=measures.finished(),
            weights=measures.roster.weights,
            failed_at=recorder.records.sites.of_traceback(error.__traceback__).stack if recorder and error else (),
        )
