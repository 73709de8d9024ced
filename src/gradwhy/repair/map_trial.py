"""A contained run that makes the gradient map, and stops once it has seen enough."""

from __future__ import annotations

import math
import sys
from dataclasses import replace
from typing import Any

from gradwhy.analysis.gradient_map.progress import PATIENCE, Progress
from gradwhy.analysis.gradient_map.tally import Tally
from gradwhy.engine.mapping import Mapping
from gradwhy.engine.session import Session
from gradwhy.launch.imports import after_import
from gradwhy.model.errors import UpdateLimit
from gradwhy.model.events import Graph
from gradwhy.model.measurements import LossDetails, Plan
from gradwhy.model.trials import Trial
from gradwhy.record import compiling
from gradwhy.repair.trial import PASSES_AN_UPDATE, ContainedRun, Request
from gradwhy.source.workspace import Workspace

_NAMINGS = 16  # searches of the heap
_LAST_STEPS = 5  # before the limit of `--steps`, which are measured too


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
        no_rules = replace(request.settings, select=frozenset())
        super().__init__(request, scratch, Session(no_rules, source, limit=limit, tally=lambda _: self._tally))
        self._progress = Progress(self._tally)
        self._known: set[object] = set()
        self._namings = 0

    def _started(self) -> None:
        after_import("torch._dynamo", compiling.switch_off)  # a compiled region would hide its terms and its cuts
        if self._session.recorder is not None:
            self._session.recorder.look_closely(PATIENCE)

    def before_pass(self, graph: Graph) -> None:
        recorder, steps = self._session.recorder, self._request.steps
        assert recorder is not None
        records, (step, passes) = recorder.records, (graph.backward.step, graph.backward.number)
        if self._progress.has_news(step, passes) or not steps or not any(root.site for root in graph.roots):
            records.schedule.held_until = step + PATIENCE
        if steps and records.ledger.updates:
            records.schedule.due_by = steps * (step - 1) // records.ledger.updates - _LAST_STEPS
        if passes > PASSES_AN_UPDATE * steps if steps else self._progress.is_enough(step, passes, records.optimizers()):
            if not (steps and records.ledger.updates):
                self._enough()
        present = {*(leaf for leaf in graph.leaves if leaf.is_weight or passes <= 2), *records.optimizers()}
        if (not present <= self._known or passes == 1) and self._namings < _NAMINGS:
            self._known, self._namings = self._known | present, self._namings + 1
            Mapping(self._session).look_around(sys._getframe())

    def _completed(self, trial: Trial) -> Trial:
        session, recorder = self._session, self._session.recorder
        if recorder is None or recorder.mapper is None:
            return replace(trial, summary=session.summary())
        records, latest = (
            recorder.records,
            max((c.backward.number for c in self._tally.calls.values() if c.passes), default=0),
        )
        unfinished = records.schedule.open and latest < records.ledger.passes and (trial.ending != "finished")
        frame: Any = sys._getframe()
        recorder.guard.attempt(recorder.weights.finish)
        found = recorder.guard.attempt(Mapping(session).whole, frame, records.ledger.passes - unfinished)
        disturbed = trial.ending == "failed" and recorder.mapper.disturbed == records.ledger.passes and unfinished
        return replace(trial, summary=session.summary(), gradient_map=found, disturbed=disturbed)
