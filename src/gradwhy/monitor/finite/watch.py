"""Read each loss, and hook the few nodes that can spoil a gradient. This runs in every step."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import filterfalse
from math import isfinite, isinf
from typing import Any

import torch

from gradwhy.hooks import compiling, readings, torch_api, values
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.readings import is_gentle, item
from gradwhy.hooks.saved import SavedTensors
from gradwhy.hooks.torch_api import AutogradNode, count_dispatch_modes, is_profiled
from gradwhy.monitor.finite.calls import BackwardCall, Watched
from gradwhy.monitor.finite.harm import BadPass, Harm, has_bad_gradient, note_infinite_starts
from gradwhy.monitor.finite.hindsight import Hindsight
from gradwhy.monitor.finite.late import LateReads
from gradwhy.monitor.finite.routes import Route, Survey, scales
from gradwhy.monitor.finite.tripwires import Tripwires
from gradwhy.monitor.outlet import Outlet
from gradwhy.observe import distributed, scalers
from gradwhy.observe.walks import node_of
from gradwhy.record.records import Records
from gradwhy.trace.leaves import Pass
from gradwhy.trace.places import Site

_MOST_HOPS = 200_000  # in all routes
_FIRST_WORK = 900  # nodes that are all hooked, at the start; and so are those of each call's first pass
_PASS_WORK = 30
_WITHOUT_UPDATE = 16  # passes, after which all nodes are hooked once: a `GradScaler` may be skipping
_SEARCHES = 4  # of the program's variables, after which they grow rare


@dataclass(eq=False, repr=False, slots=True)
class GraphPlan:
    """What to do for one shape of graph."""

    call: BackwardCall
    route: Route
    is_routine: bool = False  # its loss is one plain number on the CPU, and the first passes are over


class FiniteWatch:
    def __init__(self, records: Records, guard: Guard, outlet: Outlet) -> None:
        self._records, self._guard = records, guard
        self.calls: dict[Site, BackwardCall] = {}
        self.harm = Harm(records, outlet)
        self.hindsight = Hindsight(records, self.harm, self.calls)
        self._plans: dict[Hashable, GraphPlan] = {}
        self._hops, self._work = 0, _FIRST_WORK
        self._updates, self._due = 0, _WITHOUT_UPDATE  # the pass by which there should have been another

    def install(self, saved: SavedTensors) -> None:
        self._saved = self.hindsight.saved = saved

    def before(self, backward: Pass, roots: Any, root: AutogradNode, shape: Hashable) -> Watched | None:
        """`root` is None unless the pass starts at one plain tensor."""
        plan = self._plans.get(shape)
        if backward.number >= self._due and self._is_overdue(backward) and plan is not None:
            plan.call.hooks_all = True
        if (
            plan is None
            or not plan.is_routine
            or root is None
            or plan.call.hooks_all
            or self.harm.suspicion
            or not roots[0].is_cpu
            or roots[0].numel() != 1
            or count_dispatch_modes()
            or is_profiled()
            or not isfinite(loss := item(roots[0]))
        ):
            return self._guard.attempt(self._look, backward, roots, shape)
        plan.call.losses.append((backward.step, loss))
        if not plan.route.stops:
            return None
        nodes = plan.route.follow([root])
        if nodes is None:
            return self._guard.attempt(self._look, backward, roots, shape)
        nodes = list(filterfalse(is_gentle, nodes))
        if not nodes:
            return None
        return Watched(backward, plan.call, roots, loss, Tripwires(nodes, self._saved, None, False))

    def _is_overdue(self, backward: Pass) -> bool:
        """Whether many passes have gone by without an update. It says so ever more rarely."""
        updates = self._records.ledger.updates
        is_overdue, self._updates = updates == self._updates, updates
        self._due = backward.number + max(_WITHOUT_UPDATE, backward.number // 4 if is_overdue else 0)
        return is_overdue

    def _look(self, backward: Pass, roots: Any, shape: Hashable) -> Watched | None:
        if values.is_capturing():
            return None
        self.harm.settle(roots)
        self.hindsight.read_late(waits=False)
        starts = list(dict.fromkeys(filter(None, map(node_of, roots))))
        if not starts or torch_api.is_tracing() or compiling.compiles_autograd():
            return None
        call = self.calls.get(backward.site) or self.calls.setdefault(backward.site, BackwardCall())
        call.passes += 1
        self.hindsight.has_peers |= call.passes == 1 and distributed.has_peers()
        if len(self.calls) == call.passes == 1:
            note_infinite_starts(self._records)
        tensors = [root for root in roots if isinstance(root, torch.Tensor)]
        is_loss = len(roots) == len(tensors) == 1 and tensors[0].numel() == 1 and readings.has_plain_values(tensors[0])
        is_elsewhere = any(map(readings.makes_us_wait, tensors))
        late = LateReads(backward) if is_elsewhere and not (call.hooks_all or self._records.schedule.open) else None
        is_early = call.passes == 1 or self._work > 0
        with values.unseen():
            loss = float(item(tensors[0])) if is_loss and late is None else None
        watched = Watched(backward, call, roots, loss, hooks_all=late is None and (call.hooks_all or is_early))
        call.hooks_all = False
        if loss is not None and not isfinite(loss):
            if not self._trace_bad_loss(watched):
                return None
            if not self._may_be_the_scale(watched, starts[0]):
                return watched
            watched.nan_origin = watched.loss = None  # the gradients will tell
        elif loss is not None:
            call.note(backward.step, loss)
        elif late is not None and is_loss:
            late.add_loss(tensors[0])
        nodes = self._nodes_to_hook(watched, starts, shape)
        self._plans[shape].is_routine = is_loss and not is_elsewhere and not is_early
        watched.wires = Tripwires(nodes, self._saved, late, watched.hooks_all and backward.creates_graph)
        return watched

    def _nodes_to_hook(self, watched: Watched, starts: list[AutogradNode], shape: Hashable) -> list[AutogradNode]:
        plan = self._plans.get(shape)
        nodes = plan.route.follow(list(starts)) if plan else None
        if nodes is not None and not watched.hooks_all:
            return nodes
        survey = Survey(starts)
        if nodes is None:
            if self._hops > _MOST_HOPS:
                self._plans, self._hops = {}, 0
            route = survey.route(self._saved)
            self._plans[shape], nodes = GraphPlan(watched.call, route), route.follow(list(starts)) or []
            self._hops += len(route.hops) + _PASS_WORK
        self._work -= len(survey.nodes) + _PASS_WORK
        return survey.nodes if watched.hooks_all else nodes

    def _may_be_the_scale(self, watched: Watched, root: AutogradNode) -> bool:
        """Whether a loss may have overflowed only as it was scaled, which by itself spoils no gradient."""
        nan_origin, kind = watched.nan_origin, type(root).__name__
        is_at_the_root = (
            nan_origin is not None
            and nan_origin.origin in ("unseen", "first-seen", "operation")
            and nan_origin.kind == kind
        )
        return is_at_the_root and isinf(watched.loss or 0.0) and kind.startswith("Mul") and scales(root, self._saved)

    def _trace_bad_loss(self, watched: Watched) -> bool:
        """Search the graph now, while it still has its saved values. False if an earlier pass is to blame."""
        harm, hindsight, call = self.harm, self.hindsight, watched.call
        hindsight.read_late(waits=True)
        if harm.is_ruined() or harm.suspicion:
            return False
        call.bad_losses += 1
        searches = call.bad_losses <= _SEARCHES or not call.bad_losses & (call.bad_losses - 1)
        walk = hindsight.locator.walk(watched.roots)
        nan_origin = hindsight.locator.in_forward(walk, watched.roots[0], sys._getframe() if searches else None)
        if nan_origin.leaf is not None and (nan_origin.leaf.stepped or nan_origin.leaf.last_write):
            hindsight.blame_an_earlier_step()
        watched.nan_origin = nan_origin
        return not harm.is_ruined()

    def after(self, watched: Watched) -> None:
        wires = watched.wires
        if wires is not None:
            wires.remove()
            if not (wires.reached or wires.late or watched.hooks_all):
                return
        self._guard.attempt(self._review, watched)

    def _review(self, watched: Watched) -> None:
        backward, wires, hindsight = watched.backward, watched.wires, self.hindsight
        if wires is not None and wires.late:
            wires.late.send()
            hindsight.late.append(wires.late)
            return
        if wires is not None and wires.made:
            hindsight.locator.note_derivatives(watched, wires.made)
        if wires is not None and not wires.reached:
            hindsight.clean = hindsight.clean if wires.hides_leaves() else backward.tick
        elif self.harm.suspicion is None and not self.harm.is_ruined():
            self._suspect(watched)

    def _suspect(self, watched: Watched) -> None:
        backward, locator = watched.backward, self.hindsight.locator
        walk = locator.walk(watched.roots)
        hides_leaves = any(node.runs_a_pass for node in walk.facts.values())
        is_alone = not self._records.ledger.is_shared()  # else some gradients are another thread's
        reached = dict(self._records.leaves.living()) if hides_leaves and is_alone else walk.tensors
        trips = watched.wires.reached if watched.wires else []
        ends = [(self._records.leaves.track(tensor).fact, trip) for tensor, trip in trips]
        fed = {leaf for leaf, _ in ends} if ends else set(reached)
        spoiled = {
            leaf: tensor
            for leaf, tensor in reached.items()
            if (has_bad_gradient(tensor) if backward.accumulates else leaf.is_weight and leaf in fed)
        }
        nan_origin = watched.nan_origin
        if nan_origin is None:
            weights = {leaf for leaf in spoiled if leaf.is_weight}
            if not spoiled:
                return
            trip = min(ends, key=lambda pair: (pair[0] not in weights, pair[1].came_in))[1]
            nan_origin = locator.in_backward(walk, trip)
        watched.call.hooks_all = nan_origin.in_backward  # its next pass may be in the same trouble
        is_scaled = any(scalers.scales(node.site) for node in list(walk.facts.values())[: scalers.NEAR_THE_ROOT])
        concerned = [leaf for leaf in (spoiled if nan_origin.in_backward else reached) if leaf.is_weight]
        bad_pass = BadPass(watched.trouble(nan_origin, is_scaled), backward.tick, backward.thread, concerned)
        self.harm.suspect(bad_pass, spoiled)
