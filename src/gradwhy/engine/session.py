"""One watched run, from its start to its end. Every host uses this."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from gradwhy.engine.collector import Collector
from gradwhy.engine.raised import RaisedErrors, chain_of
from gradwhy.engine.settings import Settings, comment_problems
from gradwhy.model.errors import UpdateLimit, our_bug
from gradwhy.model.evidence import Diagnosis, Revision
from gradwhy.model.findings import Finding, Summary
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import PASSES_A_STEP, Crash, End, Event, Gap, Graph, Review
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Need

if TYPE_CHECKING:
    from gradwhy.engine.boards import FolderBoard
    from gradwhy.engine.mapping import Mapping
    from gradwhy.engine.ranks import Job
    from gradwhy.engine.watching import Watching
    from gradwhy.monitor.recorder import Recorder
    from gradwhy.monitor.trial.measures import Measures
    from gradwhy.queries.gradient_map.tally import Tally

_NO_LIMIT = UpdateLimit()
_FIRST_REVIEW = 20  # steps
_MOST_UPDATES_A_STEP = 8
Reply = TypeVar("Reply")


_open: list[Session] = []  # only the innermost records


def innermost_session() -> Session | None:
    return _open[-1] if _open else None


def _stop_in_child() -> None:
    """DataLoader workers run the program's code, not ours."""
    while _open:
        _open.pop().abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)


def live_tally(source: Workspace) -> Tally:
    """The tally of a program that must not be disturbed."""
    from gradwhy.queries.gradient_map.tally import Tally

    return Tally(source, in_trial=False)


class Session:
    def __init__(
        self,
        settings: Settings,
        source: Workspace,
        announce: Callable[[Finding], None] = lambda finding: None,
        warn: Callable[[str], None] = lambda text: None,
        limit: UpdateLimit = _NO_LIMIT,
        pictures: bool = False,
        tally: Callable[[Workspace], Tally] | None = None,
        trial: Measures | None = None,
        withdraw: Callable[[Finding], None] | None = None,
        job: Callable[[], Job | None] | None = None,
    ) -> None:
        """With `tally`, the session also measures what a gradient map needs. With `trial`, what the judge needs.

        With `withdraw`, parameters that do not learn are announced before the end, and taken back if they then do.
        `job` is that of a host whose ranks meet.
        """
        self.settings, self.source = settings, source
        self._make_tally, self._trial = tally, trial
        self.tally: Tally | None = None
        self._last_inner: Session | None = None  # that saw a backward pass
        self._warn, self._limit, self._pictures = warn, limit, pictures
        self._collector, self._raised = Collector(settings, announce, withdraw), RaisedErrors()
        self._next_review = _FIRST_REVIEW if withdraw else math.inf
        self._progress = 0
        self._job, self._began = job, time.time()
        self._board: FolderBoard | None = None
        self.unchecked: list[str] = []  # what a host knows to have kept the run from being checked
        self._watching: Watching | None = None
        self.outer: Session | None = None
        self._inner = Summary()  # what sessions inside this one checked
        self._failures: list[str] = []
        self._crashed = False
        self._namespace: dict[str, Any] | None = None

    @property
    def diagnoses(self) -> list[Diagnosis]:
        return list(self._collector.diagnoses)

    @property
    def set_aside(self) -> list[Diagnosis]:
        """What would be a finding in a whole run, or in code of the user's own."""
        return list(self._collector.notes)

    @property
    def findings(self) -> list[Finding]:
        return [diagnosis.finding for diagnosis in self._collector.diagnoses]

    @property
    def recorder(self) -> Recorder | None:
        return self._watching.recorder if self._watching else None

    @property
    def passes(self) -> int:
        return self.recorder.records.ledger.passes if self.recorder else 0

    @property
    def updates(self) -> int:
        return self.recorder.records.ledger.updates if self.recorder else 0

    @property
    def updates_for_a_verdict(self) -> int:
        """How many the rules need, where a step takes as many as it has so far."""
        if self._watching is None:
            return 0
        ledger = self._watching.recorder.records.ledger
        each = min(math.ceil(ledger.updates / ledger.step), _MOST_UPDATES_A_STEP)
        return each * max(self._watching.dispatch.updates_needed.values(), default=0)

    @property
    def with_passes(self) -> Session:
        """This session, or if it has seen no backward pass, the last one inside it that has."""
        return self if self.passes else self._last_inner or self

    def search_also(self, namespace: dict[str, Any]) -> None:
        """Look for names among these variables too, which belong to no running frame between a notebook's cells."""
        self._namespace = namespace
        if self.recorder is not None:
            self.recorder.records.namespace = namespace

    def start(self) -> None:
        """Begin recording; torch must be importable."""
        try:
            import_module("gradwhy.hooks")  # and so torch, first: an outer session may be waiting for it, to start
            from gradwhy.engine.watching import Watching
            from gradwhy.monitor.recorder import Listener

            self.outer = innermost_session()
            self.source = self.outer.source if self.outer else self.source
            if self.outer and self.outer.tally and self.outer.tally.in_trial:
                return  # a `watch()` block must not hide its passes from `gradwhy map`
            self.tally = self._make_tally(self.source) if self._make_tally else None
            listener = Listener(
                self._observe, self._note_error, self._recording_failed, self._find_board, self.tally, self._trial
            )
            extra = [Need.LINES, Need.GRADIENTS] if self._trial else []
            self._watching = Watching(listener, self.settings, self.source, self._limit, self._pictures, extra)
        except Exception as error:
            self._recording_failed(error)
            return
        self._watching.recorder.records.namespace = self._namespace
        if self.outer is not None:
            self.outer.pause()
        _open.append(self)
        self._watching.recorder.start()

    def _find_board(self) -> FolderBoard | None:
        from gradwhy.engine.boards import FolderBoard, own_board  # one process does without

        if self._job is not None:
            self._board = (
                FolderBoard(job.folder, self._began if not job.seat.size else 0) if (job := self._job()) else None
            )
        elif self._trial is None and not (self.tally and self.tally.in_trial):
            self._board = own_board()
        return self._board

    def stop(self) -> None:
        self.abandon()
        board, self._board = self._board, None
        if board is not None:
            board.leave()
        if self in _open:
            was_innermost = _open[-1] is self
            _open.remove(self)
            if was_innermost and _open:
                _open[-1].resume_after(self)

    def pause(self) -> None:
        """Stop recording, because another session has opened inside this one."""
        self._attempt(self._observe, Gap())
        self.abandon()

    def resume_after(self, inner: Session) -> None:
        if self.recorder is not None and not self._failures:
            self.recorder.start()
        self._raised.take_over(inner._raised)
        self._inner.absorb(inner.summary())
        self._last_inner = inner if inner.passes else self._last_inner

    def abandon(self) -> None:
        """Stop recording, and tell no other session."""
        if self.recorder is not None:
            self.recorder.stop()

    def explain(self, error: BaseException) -> list[Finding]:
        """The causes of an error that the program did not survive. They join `findings`."""
        self._crashed |= isinstance(error, Exception)
        return self._adopt(next(filter(None, (self._attempt(self._causes_of, link) for link in chain_of(error))), []))

    def explain_afterwards(self, error: BaseException) -> list[Finding]:
        """The causes of an error from before recording began. Only its traceback and the source are left to go by."""
        return self._adopt((self._watching and self._attempt(self._watching.diagnose_from_source, error)) or [])

    def explain_failure(self) -> list[Finding]:
        """The causes of an error that the program caught, if it ran no further pass and then gave up."""
        causes = self._raised.causes_in_pass(self.passes)
        self._crashed |= bool(causes)
        return self._adopt(causes)

    def conclude(self, is_cut_short: bool = False) -> None:
        """Add the findings that only the end of the training proves."""
        if (watching := self._watching) is not None:
            self._attempt(watching.recorder.finish)
            saw_all = not self._inner.passes and watching.saw_all_updates
            self._attempt(self._observe, End(not self._crashed, saw_all, is_cut_short or self._crashed))

    def carry_on(self) -> None:
        """Begin a new cell: a notebook lives on after an error, and its next pass starts a step."""
        self._crashed = False
        self._raised.forget()
        if self.recorder is not None:
            self.recorder.records.ledger.restart()

    def ask(self, question: Callable[[Mapping], Reply]) -> Reply | None:
        """Put a question to the gradient map. None if there is none, or recording has failed."""
        if self.recorder is None or self.tally is None or self._failures:
            return None
        from gradwhy.engine.mapping import Mapping

        guard, outer, around = self.recorder.guard, [], self.outer
        while around is not None and around.recorder is not None:
            outer.append(around.recorder)
            around = around.outer
        was_active, guard.active = guard.active, True  # a session that has ended can still be asked
        reply = guard.attempt(question, Mapping(self.recorder, self.tally, outer))
        guard.active &= was_active
        if guard.active and not self.recorder.records.schedule.open:
            self.recorder.look_closely()  # so that the next question finds fresh measurements
        return reply

    def summary(self) -> Summary:
        summary = self._watching.summary(self._collector.diagnoses) if self._watching else Summary()
        summary.suppressed, summary.recording_failed = self._collector.suppressed, bool(self._failures)
        summary.blind_spots[:0] = [*self._failures, *comment_problems(self.source.files)]
        if summary.passes and self._inner.passes:
            summary.blind_spots.append("parameters that never learn were sought only inside the `watch()` blocks")
        summary.unchecked = [*self._failures, *self.unchecked]
        summary.notes += [note.finding.message for note in self._collector.notes]
        summary.absorb(self._inner)
        return summary

    def _attempt(self, action: Callable[..., list[Diagnosis] | None], *arguments: Any) -> list[Diagnosis] | None:
        return self.recorder.guard.attempt(action, *arguments) if self.recorder else None

    def _observe(self, event: Event) -> None:
        assert self._watching is not None
        if self._trial is not None:
            self._trial.observe(event)
        found = self._watching.observe(event)
        if isinstance(event, End):
            self._collector.confirm([item for item in found if isinstance(item, Diagnosis)], is_final=True)
        if found:
            self._collect(found)
        if isinstance(event, Graph) and self.outer is None:
            self._progress = max(event.backward.step, event.backward.number // PASSES_A_STEP)
            self._review(self._progress)
        elif isinstance(event, Gap) and self._collector.early:  # the window may have disproved one
            self._next_review = self._progress
            self._review(self._progress)

    def _review(self, progress: int) -> None:
        """Report now what the end would, as far as that is sure. The job may be killed before it ends."""
        assert self._watching is not None
        if progress >= self._next_review and not self._inner.passes and self._watching.saw_all_updates:
            found = [item for item in self._watching.observe(Review()) if isinstance(item, Diagnosis)]
            self._collector.confirm(found, is_final=False)
            sure = [item for item in found if item.standing == "sure" and self._collector.is_new(item)]
            self._collect([*sure])
            self._collector.early |= {item.finding.key for item in sure}
            self._next_review = progress + (_FIRST_REVIEW if self._collector.early else progress)

    def _collect(self, found: list[Diagnosis | Revision]) -> None:
        """Take silent findings, and hand those that are wanted outwards."""
        assert self._watching is not None
        for item in found:
            if isinstance(item, Revision):
                self._collector.revise(item, self._watching.dispatch.diagnosis)
            elif item.standing == "note":
                self._collector.note(item, self.source)
            elif self._collector.is_new(item):
                self._watching.illustrate(item)
                if self._collector.add(item, self.source) and self.outer:
                    self.outer._collect([item])

    def _note_error(self, error: BaseException, site: Site, gather: Callable[[], Crash]) -> None:
        watching = self._watching
        assert watching is not None
        self._raised.note(error, site, self.passes, lambda: watching.diagnose(gather()))

    def _causes_of(self, error: BaseException) -> list[Diagnosis]:
        assert self._watching is not None
        if known := self._raised.causes_of(error):
            return known
        crash = self._watching.recorder.crash_of(error)
        return self._watching.diagnose(crash) if crash else []

    def _adopt(self, causes: list[Diagnosis]) -> list[Finding]:
        for cause in causes:
            if not self._collector.add(cause, self.source):
                self._collector.link(cause)
        return [cause.finding for cause in causes if self._collector.wants(cause, self.source)]

    def _recording_failed(self, error: Exception, hardware: str | None = None) -> None:
        if hardware is not None:
            self._failures.append(f"{hardware}; nothing after that was seen")
            return
        text = f"recording stopped after {our_bug(error)}"
        self._failures.append(f"{text}; nothing after that was seen")
        self._warn(f"{text}; the program goes on unwatched")
