"""Read each loss, and a few gradients beneath the nodes that can spoil one. This runs in every step, on any device."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from math import isfinite
from typing import Any

import torch

from gradwhy.hooks import compiling, readings, torch_api, values
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.patches import Patches
from gradwhy.hooks.readings import item
from gradwhy.hooks.saved import SavedTensors
from gradwhy.hooks.torch_api import AutogradNode, count_dispatch_modes, is_profiled
from gradwhy.hooks.transfers import Transfer
from gradwhy.monitor.finite.calls import BackwardCall, Watched
from gradwhy.monitor.finite.harm import Harm, note_infinite_starts
from gradwhy.monitor.finite.hindsight import Hindsight
from gradwhy.monitor.finite.lag import Lag
from gradwhy.monitor.finite.reports import Reports
from gradwhy.monitor.finite.routes import Route, Survey
from gradwhy.monitor.finite.tripwires import Tripwires
from gradwhy.monitor.outlet import Outlet
from gradwhy.monitor.windows import Windows
from gradwhy.observe import distributed
from gradwhy.observe.regions import Regions
from gradwhy.observe.walks import node_of
from gradwhy.record.records import Records
from gradwhy.trace.leaves import Pass
from gradwhy.trace.places import Site

_MOST_HOPS = 200_000  # in all routes
_FIRST_WORK = 900  # nodes that are all hooked, at the start; and so are those of each call's first pass
_PASS_WORK = 30
_WITHOUT_UPDATE = 16  # passes, after which all nodes are hooked once: a `GradScaler` may be skipping


@dataclass(eq=False, repr=False, slots=True)
class GraphPlan:
    """What to do for one shape of graph."""

    call: BackwardCall
    route: Route
    is_traced: bool  # the step that it was made in, which then showed each `eps`
    is_plain: bool = False  # there is only a loss to read, and the wait for it is short


class FiniteWatch:
    def __init__(self, records: Records, guard: Guard, outlet: Outlet, windows: Windows) -> None:
        self._records, self._guard, self._tracer = records, guard, windows.tracer
        self._tape, self._regions = self._tracer.tape, Regions(guard)
        self._lag = Lag(records.schedule, self._tracer)
        self.calls: dict[Site, BackwardCall] = {}
        self._reports = Reports(records, outlet, windows.reopen)
        self.harm = Harm(records, self._reports)
        self.hindsight = Hindsight(records, guard, self.harm, self.calls, self._tape, self._regions)
        self._plans: dict[Hashable, GraphPlan] = {}
        self._hops, self._work = 0, _FIRST_WORK
        self._updates, self._due = 0, _WITHOUT_UPDATE  # the pass by which there should have been another

    def install(self, patches: Patches, saved: SavedTensors) -> None:
        self._saved = self.hindsight.saved = saved
        self._regions.install(patches)

    def forget_calls(self) -> None:
        self._tape.clear()
        self._regions.calls.clear()

    def before(self, backward: Pass, roots: Any, root: AutogradNode, shape: Hashable) -> Watched | None:
        """`root` is None unless the pass starts at one plain tensor."""
        plan = self._plans.get(shape)
        if backward.number >= self._due:
            self._check_up(backward, plan)
        if (  # a shortcut, where `_look` would come to no more than this
            plan is not None
            and plan.is_plain
            and root is not None
            and not (plan.call.hooks_all or self.harm.suspicion or self._reports.held)
            and not (self._tape.entries or self._regions.calls or count_dispatch_modes() or is_profiled())
            and (roots[0].is_cpu or not values.forbids_waits())
            and roots[0].numel() == 1
            and isfinite(loss := item(roots[0]))
        ):
            plan.call.losses.append((backward.step, loss))
            return None
        watched = self._guard.attempt(self._look, backward, roots, shape)
        self.forget_calls()
        return watched

    def _check_up(self, backward: Pass, plan: GraphPlan | None) -> None:
        """Time the wait again. If many passes have gone by without an update, hook this one, ever more rarely."""
        updates = self._records.ledger.updates
        is_overdue, self._updates = updates == self._updates, updates
        self._due = backward.number + max(_WITHOUT_UPDATE, backward.number // 4 if is_overdue else 0)
        if plan is not None:
            plan.call.hooks_all |= is_overdue
            plan.is_plain &= not self._lag.is_timed

    def _look(self, backward: Pass, roots: Any, shape: Hashable) -> Watched | None:
        if values.is_capturing():
            return None
        self._reports.release(waits=True)
        self.harm.settle(roots)
        starts = list(dict.fromkeys(filter(None, map(node_of, roots))))
        if not starts or torch_api.is_tracing() or compiling.compiles_autograd():
            return None
        call = self.calls.get(backward.site) or self._meet(backward.site)
        call.passes += 1
        watched = Watched(backward, call, roots, None, regions=tuple(self._regions.calls))
        hooks_all, call.hooks_all = call.hooks_all or call.passes == 1 or self._work > 0, False
        loss = roots[0] if len(roots) == 1 and isinstance(roots[0], torch.Tensor) else None
        if is_loss := loss is not None and loss.numel() == 1 and readings.has_plain_values(loss):
            self._read(watched, may_lag=not hooks_all)
        if watched.loss is not None and not isfinite(watched.loss):
            self._lag.give_up()
            if not self.hindsight.passes.before_a_bad_loss(watched):
                return None
            if watched.nan_origin is not None:
                return watched
        plan = self._prepare(watched, starts, shape, hooks_all)
        plan.is_plain = is_loss and not (plan.route.stops or hooks_all or self._lag.long_waits or self._lag.left)
        return watched

    def _meet(self, site: Site) -> BackwardCall:
        self.hindsight.has_peers |= distributed.has_peers()
        if not self.calls:
            note_infinite_starts(self._records)
        return self.calls.setdefault(site, BackwardCall())

    def _read(self, watched: Watched, may_lag: bool) -> None:
        loss, lag = watched.roots[0], self._lag
        may_lag = may_lag and lag.left > 0 and not self._records.schedule.open
        with values.unseen():
            if may_lag and (excerpt := lag.excerpt_for(loss)):
                watched.transfer, watched.excerpts = Transfer(loss), [excerpt]
            elif isfinite(value := lag.wait_for(loss)):
                watched.call.note(watched.backward.step, value)
            watched.loss = None if watched.transfer else value

    def _prepare(self, watched: Watched, starts: list[AutogradNode], shape: Hashable, hooks_all: bool) -> GraphPlan:
        """Hold what the risky nodes saved, or hook all nodes."""
        plan, is_traced = self._plans.get(shape), bool(self._tape.entries) and self._records.schedule.tracing
        held = plan.route.follow(starts, self._saved) if plan and (plan.is_traced or not is_traced) else None
        survey = None
        if plan is None or held is None:
            if self._hops > _MOST_HOPS:
                self._plans, self._hops = {}, 0
            survey = Survey(starts)
            with values.unseen():
                plan = self._plans[shape] = GraphPlan(watched.call, survey.route(self._saved), is_traced)
            held = plan.route.follow(starts, self._saved)
            self._hops += len(plan.route.hops) + _PASS_WORK
        if hooks_all or (plan.route.stops and torch.is_anomaly_enabled()):  # which raises in the midst of the pass
            nodes = (survey or Survey(starts)).operations
            self._work -= len(nodes) + _PASS_WORK
            watched.wires = Tripwires(nodes, self._saved, watched.backward.creates_graph)
        elif plan.route.stops:
            watched.held = held
        return plan

    def after(self, watched: Watched, inputs: Any, result: Any) -> None:
        """`inputs` and `result` are those of a `grad()` call."""
        if watched.wires is not None:
            watched.wires.remove()
        self._guard.attempt(self._review, watched, inputs, result)

    def _review(self, watched: Watched, inputs: Any, result: Any) -> None:
        backward, wires, hindsight = watched.backward, watched.wires, self.hindsight
        if watched.transfer is not None:
            with values.unseen():
                (watched.loss,) = watched.transfer.numbers()
            if isfinite(watched.loss):
                watched.call.note(backward.step, watched.loss)
            else:
                self._lag.give_up()
        if self._lag.left or self._tracer.is_taping:
            self._tracer.keep_taping(self._lag.left > 0)
        if wires is not None and wires.made:
            hindsight.locator.note_derivatives(watched, wires.made)
        if watched.loss is not None and not isfinite(watched.loss):
            hindsight.passes.after_a_bad_loss(watched)
        elif wires is not None and not wires.reached:
            hindsight.clean = hindsight.clean if wires.hides_leaves() else backward.tick
        elif wires is not None or (watched.held and not readings.are_finite(self._witnesses(watched, result))):
            hindsight.passes.after_bad_gradients(watched, list(zip(inputs, result or (), strict=False)))

    def _witnesses(self, watched: Watched, result: Any) -> list[torch.Tensor]:
        """The gradients that would show a risky node's NaN."""
        assert watched.held is not None
        gradients = torch_api.gradients_of(watched.held.leaves) if watched.backward.accumulates else result
        found = [gradient for gradient in gradients if gradient is not None]
        if not found and watched.backward.accumulates:  # FSDP has handed them on to the sharded weights
            known = filter(None, (self._records.leaves.find(node.variable) for node in watched.held.leaves))
            weights = (weight for tracked in known if (weight := tracked.tensor()) is not None)
            found = [gradient for gradient in map(torch_api.read_grad, weights) if gradient is not None]
        return found
