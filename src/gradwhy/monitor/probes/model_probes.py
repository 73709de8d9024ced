"""Decide when to test what the outputs depend on: once for each shape of graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import torch

from gradwhy.hooks import torch_api
from gradwhy.monitor.probes import plans
from gradwhy.monitor.probes.batches import site_of
from gradwhy.monitor.probes.flow import Flow
from gradwhy.monitor.probes.lanes import Lanes, Step
from gradwhy.monitor.probes.results import Results
from gradwhy.monitor.probes.shifts import shift_among
from gradwhy.observe.replay import Refused
from gradwhy.observe.running import RunningPass
from gradwhy.observe.tape import Entry, Excerpt, Slot
from gradwhy.observe.tracer import Tracer
from gradwhy.record.records import Records
from gradwhy.trace.places import Site
from gradwhy.trace.probes import Probed, Test, Unprobed
from gradwhy.trace.recording import Need

if TYPE_CHECKING:
    from gradwhy.monitor.probes.dependence import Probe

_MOST_SHAPES = 16  # in a run
_NEEDS: dict[Test, Need] = {"samples": Need.SAMPLES, "future": Need.FUTURE}


@dataclass(eq=False, repr=False)
class Plan:
    """What is kept through a pass, to be replayed after it."""

    tape: list[Entry]
    flow: Flow
    subjects: list[plans.Subject]
    whole: Excerpt | None
    shape: Hashable  # if this is the pass that probes it
    versions: dict[Slot, int] = field(default_factory=dict)
    states: list[tuple[Slot, Site]] = field(default_factory=list)


class ModelProbes:
    def __init__(self, records: Records, tracer: Tracer, results: Results, is_trial: bool, is_free: bool) -> None:
        self._records, self._tracer, self._results = records, tracer, results
        self._is_trial, self._is_free = is_trial, is_free
        self.wanted = {test for test, need in _NEEDS.items() if need in records.needs}
        self._tries: Counter[Hashable] = Counter()
        self._settled: set[Hashable] = set()
        self._tapes: set[Hashable] = set()  # that have held a settled shape
        self._with_states: set[Site] = set()  # the backward calls that have been searched for one
        self._last_batch: tuple[int, object] = 0, None  # with the tick of its pass

    def plan(self, running: RunningPass) -> Plan | None:
        backward, root = running.backward, running.roots[0]
        tape = self._tracer.tape.entries
        loss = self._tracer.tape.slot_of(root) if isinstance(root, torch.Tensor) else None
        whole_tape = backward.site, plans.shape_of(tape)  # which is quicker to tell than the loss's part of it
        is_known = whole_tape in self._tapes or not self._is_new(whole_tape)
        if loss is None or (is_known and backward.site in self._with_states):
            return None
        flow = Flow(tape, loss)
        shape = backward.site, plans.shape_of(flow.entries)
        if not (is_new := self._is_new(shape)) and len(self._tapes) < _MOST_SHAPES:
            self._tapes.add(whole_tape)
        subjects = plans.subjects_in(flow, self._is_trial)
        is_drawn = "samples" in self.wanted and any(one.draw for own in subjects for one in own.layouts)
        is_due = is_new and any((one.layouts and one.may_mix) or one.pairs for one in subjects)
        if not is_drawn:
            self._with_states.add(backward.site)
        if is_due and not self._records.ledger.updates and not self._is_trial and plans.has_closed_gate(flow):
            self._results.unprobed[backward.site] = Unprobed(self.wanted, "unmoved")
            self._results.due, is_due = self._results.due or backward.step + 1, False
        elif not is_due and is_new:
            self._settled.add(shape)
        if not is_due and backward.site in self._with_states:
            return None
        whole = plans.kept_for(flow, subjects)
        plan = Plan(tape, flow, subjects, whole, shape if is_due else None)
        if whole is not None:
            plan.versions = {slot: torch_api.version_of(start) for slot, start in whole.starts.items()}
            if is_drawn and backward.site not in self._with_states:
                plan.states = list(plans.states_in(whole, tape, self._tracer.values, self._last_batch[0]))
        return plan

    def _is_new(self, shape: Hashable) -> bool:
        return shape not in self._settled and len(self._settled) < _MOST_SHAPES

    def run(self, plan: Plan, running: RunningPass) -> list[Probed]:
        site, found = running.backward.site, list[Probed]()
        try:
            if plan.whole is None:
                raise Refused("unkept")
            starts = {slot: one for slot, one in plan.whole.starts.items() if _is_as_it_was(one, plan.versions[slot])}
            step = Step(plan.flow, plan.whole._replace(starts=starts), self._is_free)
            if site not in self._with_states:
                found += self._search_states(plan, step, running)
            if plan.shape is not None:
                for waiting in (site, plan.shape):
                    self._results.unprobed.pop(waiting, None)
                for subject in plan.subjects:
                    found += self._probe(plan, step, subject)
                self._settled.add(plan.shape)
        except Refused as refused:
            self._with_states.add(site)
            if plan.shape is not None:
                self._results.unprobed.pop(site, None)
                self._results.unprobed[plan.shape] = Unprobed(self.wanted, refused.limit)
                self._tries[plan.shape] += 1
                if refused.limit != "no-room" or self._tries[plan.shape] > 1:  # the first update raises the peak
                    self._settled.add(plan.shape)
        return found

    def _probe(self, plan: Plan, step: Step, subject: plans.Subject) -> Iterator[Probed]:
        shift = shift_among(step, subject.scoring, subject.pairs) if subject.pairs else None
        if shift is None and not (subject.may_mix and subject.layouts and "samples" in self.wanted):
            return
        probe = self._probe_of(plan, step, subject)
        if found := list(probe.run(subject.layouts, shift)):
            step.check(probe.lanes.noise)
            yield from found
        if probe.deliberate is not None:
            self._results.deliberate[probe.deliberate.site.stack] = probe.deliberate
        wanted: set[Test] = self.wanted if shift else {"samples"}
        if plans.has_unseen_part(probe.lanes.excerpt):
            self._results.unprobed[plan.shape] = Unprobed(wanted, "untraced")
        elif plans.skips_a_part(probe.lanes.excerpt, step.flow):
            self._results.unprobed[plan.shape] = Unprobed(wanted, "unkept")
        elif probe.doubts & self.wanted:
            self._results.unprobed[plan.shape] = Unprobed(probe.doubts & self.wanted, "rounding")
        elif probe.hides_the_future and "future" in self.wanted:
            self._results.unprobed[plan.shape] = Unprobed({"future"}, "meeting")
        else:
            self._results.passed |= probe.passed

    def _probe_of(self, plan: Plan, step: Step, subject: plans.Subject) -> Probe:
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
