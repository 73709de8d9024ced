"""One recorder with the rules that listen to it. Importing this imports torch."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from gradwhy.engine.dispatch import Dispatch, needs_of
from gradwhy.engine.settings import Settings
from gradwhy.model.errors import UpdateLimit
from gradwhy.model.evidence import Diagnosis, Revision
from gradwhy.model.findings import LossChange, Summary
from gradwhy.monitor.recorder import Listener, Recorder
from gradwhy.report.text import place
from gradwhy.rules import registry
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, Event, Graph
from gradwhy.trace.recording import Need
from gradwhy.wording.probes import blind_spots, remark_on

_COMPILED = "a region under torch.compile is one operation to autograd: cuts and writes inside it could not be seen"
_REPLAYED = "a CUDA graph was replayed: the operations and the values inside it could not be seen"
_REPLAYED_TRAINING = "a CUDA graph was replayed: the backward passes and updates inside it were not checked or counted"
_FLATTENED = "FullyShardedDataParallel joins parameters, so gradients and updates could not all be followed"
_OF_A_PASS = ("freed", "overwritten", "no-graph")  # the errors whose graph is gone, and that the source may explain


class Watching:
    def __init__(
        self,
        listener: Listener,
        settings: Settings,
        source: Workspace,
        limit: UpdateLimit,
        pictures: bool,
        extra: Collection[Need],
    ) -> None:
        self._source = source
        self._illustration = None
        if pictures:
            from gradwhy.engine.illustration import Illustration

            self._illustration = Illustration(source)
        rules = [registry.create(name) for name in registry.NAMES]
        own = [Need.LINES, Need.CALLS] if listener.maps else [Need.LINES] * pictures
        own += [Need.MATRICES] * pictures
        self._is_in_map = bool(listener.maps and listener.maps.in_trial)
        own += [Need.SIZES] * self._is_in_map
        needs = needs_of(rules, settings, [*own, *extra])
        self.recorder = Recorder(listener, source, needs, limit, lambda: self.dispatch.is_undecided)
        self.dispatch: Dispatch = Dispatch(rules, settings, source, self.recorder.recording, needs)

    def observe(self, event: Event) -> list[Diagnosis | Revision]:
        if self._illustration and isinstance(event, Graph):
            self._illustration.observe(event, self.recorder.recording)
        return self.dispatch.observe(event)

    def diagnose(self, crash: Crash) -> list[Diagnosis]:
        causes = self.dispatch.diagnose(crash)
        compiled = crash.graph and any(node.kind.startswith("CompiledFunction") for node in crash.graph.nodes)
        for cause in causes if compiled else ():
            cause.finding.notes.append("the graph goes through a compiled region, whose own lines could not be seen")
        return self._drawn(causes, crash.graph)

    def diagnose_from_source(self, error: BaseException) -> list[Diagnosis]:
        """The causes of an error from before recording began."""
        from gradwhy.engine.earlier_errors import causes_in_source

        crash = self.recorder.crash_of(error)
        if crash is None or crash.kind not in _OF_A_PASS or not crash.site.stack:
            return self.diagnose(crash) if crash else []
        found = causes_in_source(crash, self._source, self.dispatch.explains)
        return self._drawn([Diagnosis(finding) for finding in found], None)

    def illustrate(self, diagnosis: Diagnosis) -> None:
        if self._illustration:
            self._drawn([diagnosis], self._illustration.graph_for(diagnosis.finding))

    def _drawn(self, diagnoses: list[Diagnosis], graph: Graph | None) -> list[Diagnosis]:
        if self._illustration:
            for finding, *_ in diagnoses:
                self._illustration.draw(
                    finding, self.dispatch.figure_of(finding), graph, self.dispatch.frameworks.calls
                )
        return diagnoses

    @property
    def updates_are_compiled(self) -> bool:
        return self.recorder.compiled and any(not optimizer.updates for optimizer in self.recorder.records.optimizers())

    @property
    def saw_all_updates(self) -> bool:
        return not (self.updates_are_compiled or self.recorder.replays.hide_training or self._has_flat_parameters)

    @property
    def _has_flat_parameters(self) -> bool:
        return any(leaf.is_flattened for leaf in self.recorder.weights.present)

    def summary(self, diagnoses: Iterable[Diagnosis]) -> Summary:
        """What this recorder saw, and what it could not."""
        records, inspection = self.recorder.records, self.recorder.inspection
        ledger = records.ledger
        steps = ledger.step if ledger.updates else 0
        summary = Summary(steps, ledger.passes, ledger.updates, inspection.passes, inspection.largest)
        summary.inspected_steps, summary.updates_needed = min(steps, inspection.steps), self.dispatch.updates_needed
        if found := self.recorder.main_loss():
            plan, is_alone = found
            where = "" if is_alone or not plan.site.stack else place(plan.site.frame)
            summary.loss = LossChange(plan.first, plan.last[1], plan.last[0], where)
        stopped = {serial for one in diagnoses if one.evidence for serial in one.evidence.not_learning}
        self.recorder.weights.count(summary, stopped)
        summary.parameters_not_finite = self.recorder.parameters_not_finite
        if self.recorder.compiled:
            summary.blind_spots.append(_COMPILED)
        if self.updates_are_compiled:
            summary.blind_spots.append(
                "compiled updates cannot be seen, so parameters that never learn were not sought"
            )
        if self.recorder.replays.seen:
            summary.blind_spots.append(_REPLAYED_TRAINING if self.recorder.replays.hide_training else _REPLAYED)
        if self._has_flat_parameters:
            summary.blind_spots.append(_FLATTENED)
        if self.recorder.probes is not None:
            probes = self.recorder.probes.results
            has_compiled = self.recorder.compiled and bool(ledger.passes)
            unprobed = (one for one in probes.unprobed.values() if ledger.updates or one.reason != "unmoved")
            summary.blind_spots += blind_spots(unprobed, has_compiled, self._is_in_map)
            summary.probes = probes.outcomes
            for one in probes.deliberate.values() if self._is_in_map else ():
                summary.notes.append(remark_on(one, f" at {place(one.site.frame)}" if one.site.stack else ""))
        if inspection.too_large:
            summary.blind_spots.append(
                f"{inspection.too_large} of the graphs were too large to inspect for silent faults"
            )
        if self._illustration:
            summary.parameters = self._illustration.parameters(records.optimizers())
        return summary
