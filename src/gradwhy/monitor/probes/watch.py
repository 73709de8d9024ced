"""Plan the probes before a traced pass, and run them after it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from gradwhy.hooks import torch_api, values
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.patches import Patches
from gradwhy.monitor.loaders import watch_batches
from gradwhy.monitor.probes.function_probes import FunctionProbes
from gradwhy.monitor.probes.model_probes import ModelProbes, Plan
from gradwhy.monitor.probes.results import Results
from gradwhy.monitor.windows import Windows
from gradwhy.observe.replay import silently, unseen_but_by_replays
from gradwhy.observe.running import RunningPass
from gradwhy.record.records import Records
from gradwhy.trace.probes import Leaked, Misderived, Mixed, Probed, Test
from gradwhy.trace.recording import Need

if TYPE_CHECKING:
    from gradwhy.monitor.probes.derivatives import Check

_TESTS: dict[type, Test] = {Mixed: "samples", Leaked: "future", Misderived: "derivatives"}


class Pending(NamedTuple):
    hooks: torch_api.NodeHooks
    checks: list[Check]
    plan: Plan | None


class Probes:
    def __init__(
        self,
        records: Records,
        guard: Guard,
        windows: Windows,
        emit: Callable[[Probed], None],
        is_trial: bool,
        is_free: bool,
    ) -> None:
        """A trial probes even what nothing could be blamed for. One that `is_free` may take memory and run forwards."""
        self._records, self._guard, self._windows, self._emit = records, guard, windows, emit
        self._tracer = tracer = windows.tracer
        tracer.functions.is_wanted, tracer.tape.keeps_large = Need.DERIVATIVES in records.needs, is_free
        self.results = Results()
        self._functions = FunctionProbes(records, guard, tracer, self.results, is_free)
        self._model = ModelProbes(records, tracer, self.results, is_trial, is_free)

    def install(self, patches: Patches) -> None:
        if self._model.wanted:
            watch_batches(patches, self._records, self._guard, self._tracer.tape)

    def before_pass(self, running: RunningPass) -> None:
        calls = self._tracer.functions.take()
        if self._functions.seconds and running.graph is not None:
            self._report(self._functions.confirmed_seconds(running))
        if running.trace is not None and running.walk is not None and not values.is_capturing():
            hooks, plan = torch_api.NodeHooks(), None
            checks = self._functions.plan(calls, running, hooks)
            if self._model.wanted and running.backward.accumulates and len(running.roots) == 1:
                with values.unseen():
                    plan = self._model.plan(running)
            running.plan = Pending(hooks, checks, plan) if checks or plan else None
        if Need.FINITE not in self._records.needs:  # which needs the tape for longer
            self._tracer.tape.clear()

    def after_pass(self, running: RunningPass) -> None:
        """Its graph has been freed, which leaves room for a replay."""
        if (pending := self.abandon(running)) is not None:
            with self._apart():
                found = list[Probed](filter(None, (self._functions.run(check, running) for check in pending.checks)))
                found += self._model.run(pending.plan, running) if pending.plan else []
            self._report(found)
        if self.results.due and running.backward.step >= self.results.due:
            self.results.due = 0
            self._windows.request("probes")

    def abandon(self, running: RunningPass) -> Pending | None:
        pending: Pending | None = running.plan
        running.plan = None
        if pending is not None:
            pending.hooks.remove()
        return pending

    @contextmanager
    def _apart(self) -> Iterator[None]:
        try:
            with silently(self._guard), unseen_but_by_replays(), torch_api.without_anomaly_mode():
                yield
        finally:
            self._records.ledger.skip_our_nodes()

    def _report(self, events: Iterable[Probed]) -> None:
        for event in events:
            self.results.failed.add(_TESTS[type(event)])
            self._emit(event)
