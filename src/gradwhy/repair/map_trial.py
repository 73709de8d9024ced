"""A contained run that makes the gradient map, and stops once it has seen enough."""

from __future__ import annotations

import math
import sys
import traceback
from dataclasses import replace

from gradwhy.engine.mapping import Mapping
from gradwhy.engine.session import Session
from gradwhy.hooks import compiling
from gradwhy.model.errors import UpdateLimit
from gradwhy.model.imports import after_import
from gradwhy.model.trials import Trial
from gradwhy.queries.gradient_map.progress import Progress
from gradwhy.queries.gradient_map.tally import Tally
from gradwhy.repair.trial import ContainedRun, Request
from gradwhy.rules import registry
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import PASSES_A_STEP, Graph
from gradwhy.trace.leaves import Pass
from gradwhy.trace.measurements import LossDetails, Plan
from gradwhy.trace.recording import PROBES

_NAMINGS = 16  # searches of the heap
_LAST_STEPS = 4  # before the trial may end, from which on it is inspected again; enough to count dead units


class _TrialTally(Tally):
    def __init__(self, source: Workspace, run: MapTrial, measures_apart: bool) -> None:
        super().__init__(source, in_trial=True)
        self._run, self._measures_apart = run, measures_apart

    def plan(self, graph: Graph, details: LossDetails) -> Plan | None:
        self._run.before_pass(graph)
        plan = super().plan(graph, details)
        return plan if plan is None or self._measures_apart else plan._replace(shares=())


class MapTrial(ContainedRun):
    def __init__(self, request: Request, scratch: str) -> None:
        source = Workspace()
        self._tally = _TrialTally(source, self, request.measures_apart)
        limit = UpdateLimit(request.steps or math.inf, self._enough)
        probed = (name for name in registry.NAMES if registry.create(name).needs & PROBES)  # a trial has more room
        probes = replace(request.settings, select=frozenset(filter(request.settings.selects, probed)))
        # Once recording has failed, nothing else would stop an endless loop.
        session = Session(
            probes,
            source,
            warn=lambda _: self._enough(),
            limit=limit,
            pictures=request.pictures,
            tally=lambda _: self._tally,
        )
        super().__init__(request, scratch, session)
        self._progress = Progress(self._tally)
        self._known: set[object] = set()
        self._namings = 0

    def _started(self) -> None:
        after_import("torch._dynamo", compiling.switch_off)  # a compiled region would hide its terms and its cuts

    def before_pass(self, graph: Graph) -> None:
        recorder, steps, backward = self._session.recorder, self._request.steps, graph.backward
        assert recorder is not None
        records, schedule, updates = recorder.records, recorder.records.schedule, recorder.records.ledger.updates
        schedule.is_held = self._progress.wants_a_close_look(graph)
        if steps is None:
            passes = [row.event for row in list(records.ledger.rows) if isinstance(row.event, Pass)]
            is_enough = self._progress.is_enough(passes, records.optimizers(), recorder.weights.present)
            schedule.due_by = self._progress.deadline - _LAST_STEPS
        else:
            is_enough = not updates and backward.number > PASSES_A_STEP * steps
            schedule.due_by = steps * (backward.step - 1) // updates - _LAST_STEPS if updates else 0
        if is_enough:
            self._enough()
        present = {*(leaf for leaf in graph.leaves if leaf.is_weight or backward.number <= 2), *records.optimizers()}
        if (not present <= self._known or backward.number == 1) and self._namings < _NAMINGS:
            self._known, self._namings = self._known | present, self._namings + 1
            Mapping(recorder, self._tally).look_around(sys._getframe())

    def _completed(self, trial: Trial) -> Trial:
        session, recorder = self._session, self._session.recorder
        if recorder is not None and recorder.mapper is not None:
            passes = session.passes - recorder.inspection.is_unfinished
            if self._error is not None and session.passes and not passes:
                frames = [frame for frame, _ in traceback.walk_tb(self._error.__traceback__)]
                recorder.guard.attempt(Mapping(recorder, self._tally).look_around, frames[-1] if frames else None)
            recorder.guard.attempt(recorder.weights.finish)
            trial.gradient_map = recorder.guard.attempt(Mapping(recorder, self._tally).whole, None, passes)
            trial.disturbed = trial.crashed and recorder.mapper.disturbed == session.passes > passes
        return replace(trial, diagnoses=session.diagnoses, summary=session.summary())
