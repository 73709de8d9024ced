"""Decide when to probe: once for each shape of graph and each custom `Function`, after a traced pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.patches import Patches
from gradwhy.monitor.loaders import watch_batches
from gradwhy.monitor.probes import plans
from gradwhy.monitor.probes.batches import site_of
from gradwhy.monitor.probes.flow import Flow
from gradwhy.monitor.probes.lanes import Lanes, Step
from gradwhy.monitor.probes.shifts import shift_among
from gradwhy.monitor.windows import Windows
from gradwhy.observe.function_calls import FunctionCall
from gradwhy.observe.replay import Refused, silently, unseen_but_by_replays
from gradwhy.observe.running import RunningPass
from gradwhy.observe.tape import Entry, Excerpt, Slot
from gradwhy.queries.calls import behind
from gradwhy.record.records import Records
from gradwhy.trace.places import Site
from gradwhy.trace.probes import Deliberate, Leaked, Misderived, Mixed, Outcome, Probed, Test, Unprobed
from gradwhy.trace.recording import Need

if TYPE_CHECKING:
    from gradwhy.monitor.probes.derivatives import Check

_MOST_SHAPES, _MOST_FUNCTIONS = 16, 8  # in a run, and in a pass
_MOST_TRIES = 3
_DEPENDENCE: dict[Test, Need] = {"samples": Need.SAMPLES, "future": Need.FUTURE}
_TESTS: dict[type, Test] = {Mixed: "samples", Leaked: "future", Misderived: "derivatives"}
_LATER = 12  # times as many steps, after which weights have left their first values


@dataclass(eq=False, repr=False)
class Plan:
    """What is to be done after a pass."""

    hooks: torch_api.NodeHooks = field(default_factory=torch_api.NodeHooks)
    checks: list[Check] = field(default_factory=list)
    tape: list[Entry] = field(default_factory=list)
    shape: Hashable = None  # if this is the pass that probes it
    flow: Flow | None = None
    subjects: list[plans.Subject] = field(default_factory=list)
    whole: Excerpt | None = None
    versions: dict[Slot, int] = field(default_factory=dict)
    states: list[tuple[Slot, Site]] = field(default_factory=list)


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
        self._tracer, self._is_trial, self._is_free = windows.tracer, is_trial, is_free
        self._functions = self._tracer.functions
        self._functions.is_wanted, self._tracer.tape.keeps_large = Need.DERIVATIVES in records.needs, is_free
        self._wanted = {test for test, need in _DEPENDENCE.items() if need in records.needs}
        self._tries: Counter[Hashable] = Counter()
        self._settled: set[Hashable] = set()
        self._tapes: set[Hashable] = set()  # that have held a settled shape
        self._with_states: set[Site] = set()  # the backward calls that have been searched for one
        self._last_batch: tuple[int, object] = 0, None  # with the tick of its pass
        self._seconds: list[tuple[range, bool, Misderived]] = []  # by the nodes of the first derivative
        self._due = 0  # the step in which to ask for another trace
        self._passed: set[Test] = set()
        self._failed: set[Test] = set()
        self.deliberate: dict[Hashable, Deliberate] = {}
        self.unprobed: dict[Hashable, Unprobed] = {}

    @property
    def outcomes(self) -> dict[str, Outcome]:
        outcomes: dict[Outcome, list[Test]] = {
            "passed": sorted(self._passed),
            "deliberate": [one.test for one in self.deliberate.values()],
            "unprobed": sorted(test for one in self.unprobed.values() for test in one.tests),
            "failed": sorted(self._failed),
        }
        return {test: outcome for outcome, tests in outcomes.items() for test in tests}

    def install(self, patches: Patches) -> None:
        if self._wanted:
            watch_batches(patches, self._records, self._guard, self._tracer.tape)

    def before_pass(self, running: RunningPass) -> None:
        calls, plan = self._functions.take(), Plan()
        if self._seconds and running.graph is not None:
            self._confirm_seconds(running)
        if running.trace is not None and running.walk is not None and not values.is_capturing():
            plan.tape = self._tracer.tape.entries
            self._hook_functions(plan, calls, running)
            if self._wanted and running.backward.accumulates and len(running.roots) == 1:
                with values.unseen():
                    self._plan_dependence(plan, running)
        if Need.FINITE not in self._records.needs:  # which needs the tape for longer
            self._tracer.tape.clear()
        running.plan = plan if plan.checks or plan.flow else None

    def _hook_functions(self, plan: Plan, calls: list[FunctionCall], running: RunningPass) -> None:
        if not calls or running.walk is None:
            return
        from gradwhy.monitor.probes.derivatives import Check  # most programs do without

        nodes = {
            (type(node), torch_api.number_of(node)): node for node in running.walk.facts if torch_api.is_custom(node)
        }
        for call in calls:
            node, code = nodes.get((torch_api.node_class_of(call.cls), call.number)), call.place[0]
            if node is not None and len(plan.checks) < _MOST_FUNCTIONS:
                frame = self._records.sites.of_code(code)
                plan.checks.append(check := Check(call, node, plan.tape, frame, self._is_free))
                plan.hooks.before(node, partial(self._guard.attempt, check.before))
                plan.hooks.after(node, partial(self._guard.attempt, check.after))

    def _plan_dependence(self, plan: Plan, running: RunningPass) -> None:
        backward, root = running.backward, running.roots[0]
        loss = self._tracer.tape.slot_of(root) if isinstance(root, torch.Tensor) else None
        whole_tape = backward.site, plans.shape_of(plan.tape)  # which is quicker to tell than the loss's part of it
        is_known = whole_tape in self._tapes or not self._is_new(whole_tape)
        if loss is None or (is_known and backward.site in self._with_states):
            return
        flow = Flow(plan.tape, loss)
        shape = backward.site, plans.shape_of(flow.entries)
        if not (is_new := self._is_new(shape)) and len(self._tapes) < _MOST_SHAPES:
            self._tapes.add(whole_tape)
        subjects = plans.subjects_in(flow, self._is_trial)
        is_drawn = "samples" in self._wanted and any(one.draw for own in subjects for one in own.layouts)
        is_due = is_new and any((one.layouts and one.may_mix) or one.pairs for one in subjects)
        if not is_drawn:
            self._with_states.add(backward.site)
        if is_due and not self._records.ledger.updates and not self._is_trial and plans.has_closed_gate(flow):
            self.unprobed[backward.site] = Unprobed(self._wanted, "unmoved")
            self._due, is_due = self._due or backward.step + 1, False
        elif not is_due and is_new:
            self._settled.add(shape)
        if not is_due and backward.site in self._with_states:
            return
        plan.flow, plan.subjects, plan.shape = flow, subjects, shape if is_due else None
        plan.whole = whole = plans.kept_for(flow, subjects)
        if whole is not None:
            plan.versions = {slot: torch_api.version_of(start) for slot, start in whole.starts.items()}
            if is_drawn and backward.site not in self._with_states:
                plan.states = list(plans.states_in(whole, plan.tape, self._tracer.values, self._last_batch[0]))

    def _is_new(self, shape: Hashable) -> bool:
        return shape not in self._settled and len(self._settled) < _MOST_SHAPES

    def after_pass(self, running: RunningPass) -> None:
        """Its graph has been freed, which leaves room for a replay."""
        plan, found = self.abandon(running), list[Probed]()
        if plan is not None:
            with self._apart():
                for check in plan.checks:
                    found += filter(None, [self._run_check(check, running)])
                if plan.flow is not None:
                    found += self._run_dependence(plan, plan.flow, running)
        for event in found:
            self._report(event)
        if self._due and running.backward.step >= self._due:
            self._due = 0
            self._windows.request("probes")

    def abandon(self, running: RunningPass) -> Plan | None:
        plan: Plan | None = running.plan
        running.plan = None
        if plan is not None:
            plan.hooks.remove()
        return plan

    @contextmanager
    def _apart(self) -> Iterator[None]:
        try:
            with silently(self._guard), unseen_but_by_replays(), torch_api.without_anomaly_mode():
                yield
        finally:
            self._records.ledger.skip_our_nodes()

    def _run_check(self, check: Check, running: RunningPass) -> Misderived | None:
        call, backward, found = check.call, running.backward, None
        self._tries[call.place] += 1
        try:
            found = check.run()
            self.unprobed.pop(call.place, None)
            if check.agrees:
                self._passed.add("derivatives")
            elif found is None and check.has_run:
                self.deliberate[call.place] = Deliberate("derivatives", call.cls.__name__, call.site)
            is_final = check.is_final
        except Refused as refused:
            self.unprobed[call.place] = Unprobed({"derivatives"}, refused.limit, call.cls.__name__)
            is_final = refused.limit != "no-room"
        if found is not None or is_final or self._tries[call.place] >= _MOST_TRIES:
            self._functions.settled.add(call.place)
        elif self._tries[call.place] == _MOST_TRIES - 1:
            self._due = self._due or _LATER * backward.step
            self._functions.resting[call.place] = self._due
        if check.second is not None:
            is_learnt = any(one.leaf is not None and one.leaf.is_weight for one in behind(call.sources))
            nodes = range(backward.sequence, running.row.end_sequence)
            self._seconds.append((nodes, is_learnt, check.second._replace(derived=backward.site)))
        return found

    def _confirm_seconds(self, running: RunningPass) -> None:
        """A wrong second derivative counts once a pass goes through the first, on its way to something."""
        assert running.graph is not None
        for second in list(self._seconds):
            nodes, is_learnt, fault = second
            is_entered = any(node.sequence in nodes for node in running.graph.nodes if node.leaf is None)
            if is_entered and (is_learnt or not running.backward.accumulates):
                self._seconds.remove(second)
                self._report(fault)

    def _report(self, event: Probed) -> None:
        self._failed.add(_TESTS[type(event)])
        self._emit(event)

    def _run_dependence(self, plan: Plan, flow: Flow, running: RunningPass) -> list[Probed]:
        site, found = running.backward.site, list[Probed]()
        try:
            if plan.whole is None:
                raise Refused("unkept")
            starts = {slot: one for slot, one in plan.whole.starts.items() if _is_as_it_was(one, plan.versions[slot])}
            step = Step(flow, plan.whole._replace(starts=starts), self._is_free)
            if site not in self._with_states:
                found += self._search_states(plan, step, running)
            if plan.shape is not None:
                self.unprobed.pop(site, None)
                for subject in plan.subjects:
                    found += self._probe(plan, step, subject, site)
                self._settled.add(plan.shape)
        except Refused as refused:
            self._with_states.add(site)
            if plan.shape is not None:
                self.unprobed[site] = Unprobed(self._wanted, refused.limit)
                self._tries[plan.shape] += 1
                if refused.limit != "no-room" or self._tries[plan.shape] > 1:  # the first update raises the peak
                    self._settled.add(plan.shape)
        return found

    def _probe(self, plan: Plan, step: Step, subject: plans.Subject, site: Site) -> Iterator[Probed]:
        shift = shift_among(step, subject.scoring, subject.pairs) if subject.pairs else None
        if shift is None and not (subject.may_mix and subject.layouts and "samples" in self._wanted):
            return
        probe = self._probe_of(plan, step, subject)
        yield from probe.run(subject.layouts, shift)
        if probe.deliberate is not None:
            self.deliberate[probe.deliberate.site.stack] = probe.deliberate
        wanted: set[Test] = self._wanted if shift else {"samples"}
        if plans.has_unseen_part(probe.lanes.excerpt):
            self.unprobed[site] = Unprobed(wanted, "untraced")
        elif plans.skips_a_part(probe.lanes.excerpt, step.flow):
            self.unprobed[site] = Unprobed(wanted, "unkept")
        elif probe.doubts & self._wanted:
            self.unprobed[site] = Unprobed(probe.doubts & self._wanted, "rounding")
        else:
            self._passed |= probe.passed

    def _probe_of(self, plan: Plan, step: Step, subject: plans.Subject) -> Any:
        from gradwhy.monitor.probes.dependence import Probe  # a plain stack of layers does without

        return Probe(Lanes(step, subject.scoring), self._records.needs, plan.tape, partial(self._layer_of, step.flow))

    def _search_states(self, plan: Plan, step: Step, running: RunningPass) -> Iterator[Probed]:
        """In a pass whose batch is another than that of the pass before."""
        subject = next(one for one in plan.subjects if one.layouts and one.layouts[0].draw)
        backward, (tick, last) = running.backward, self._last_batch
        batch = plans.identity_of(subject.layouts[0], plan.whole)
        self._last_batch = backward.tick, batch
        earlier = [row.event for row in self._records.ledger.of_this_thread() if row.event.tick < backward.tick]
        follows = next((one.tick for one in reversed(earlier) if type(one) is type(backward)), None) == tick
        if batch is None or (follows and last != batch):
            self._with_states.add(backward.site)
        if batch is not None and follows and last not in (None, batch):
            for state, made in plan.states[:2]:
                with suppress(Refused):
                    if found := list(self._probe_of(plan, step, subject).state(subject.layouts[0], state, made)):
                        yield from found
                        return

    def _layer_of(self, flow: Flow, entry: Entry) -> Site | None:
        """Where the weights were made that this call, or the last one before it on its line, has used."""
        for earlier in reversed(flow.before(entry.made[0])):
            if site_of(earlier).stack != site_of(entry).stack:
                break
            weights = (slot.live() for slot in earlier.inputs if slot.is_weight)
            for tracked in (self._records.leaves.find(weight) for weight in weights if weight is not None):
                if tracked is not None:
                    return tracked.fact.site
        return None


def _is_as_it_was(tensor: torch.Tensor, version: int) -> bool:
    """A hook of the pass may have updated a weight, or given back its memory."""
    return torch_api.version_of(tensor) == version and not torch_api.is_emptied(tensor)
