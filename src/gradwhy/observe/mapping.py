"""Measure the gradients of inspected passes and what updates do, for the gradient map and for the judge."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from gradwhy.hooks import compiling, torch_api, values
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.saved import SavedTensors
from gradwhy.observe.effects import Effects
from gradwhy.observe.extra_passes import ExtraPasses
from gradwhy.observe.mentions import LiveLoss, Mentions
from gradwhy.observe.probes import Probe
from gradwhy.observe.running import RunningPass
from gradwhy.observe.scalers import Scalers
from gradwhy.observe.sizes import Sizes
from gradwhy.observe.tracer import Tracer
from gradwhy.observe.walks import Walk
from gradwhy.record.records import Records
from gradwhy.record.stamps import Stamp
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Leaf, Optimizer, Update
from gradwhy.trace.measurements import Effect, MapListener, Measured, Norm, PassListener, Plan, Stepped
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Need


@dataclass(eq=False, repr=False)
class Measuring:
    """One pass. It holds live nodes, and so must not outlive the call."""

    plan: Plan
    listeners: list[PassListener]
    loss: LiveLoss
    probe: Probe
    scale: float | None
    shares: list[Mapping[Leaf, Norm]] = field(default_factory=list)
    nested: dict[Node, list[Node]] = field(default_factory=dict)
    nesting: Node | None = None
    nested_calls: set[Site] = field(default_factory=set)


class Mapper:
    def __init__(
        self, records: Records, guard: Guard, tracer: Tracer, maps: MapListener | None, trial: PassListener | None
    ) -> None:
        self._records, self._guard, self._maps = records, guard, maps
        self._listeners = [listener for listener in (trial, maps) if listener]
        self._mentions = Mentions(records, tracer.values, maps.summed_at if maps else lambda frame: ())
        self._scalers, self._sizes = Scalers(), Sizes() if Need.SIZES in records.needs else None
        self._measuring: dict[RunningPass, Measuring] = {}
        self._learning: dict[Optimizer, dict[Leaf, Effect]] = {}
        self.disturbed: int | None = None  # the number of the last pass before which extra ones ran
        self.failure: str | None = None  # why extra passes gave no answer
        records.stamps.annotate, records.schedule.stamps_throughout = self._annotate, True

    def _annotate(self, stamp: Stamp, frame: FrameType) -> None:
        self._mentions.annotate(stamp, frame)
        self._scalers.note(stamp.site, frame)

    def install(self, saved: SavedTensors) -> None:
        self._saved = saved

    def attend(self, in_window: bool) -> None:
        if not in_window:
            self._learning.clear()
            if self._sizes is not None:
                self._sizes.forget()

    def before_pass(self, running: RunningPass, engine: Callable[..., Any], gradients: Any) -> None:
        """Called outside the guard, whose lock an accelerator's thread would wait for in an extra pass."""
        measuring = self._guard.attempt(self._plan, running)
        if measuring is not None:
            self._measuring[running] = measuring
            if measuring.plan.shares:
                self._run_extra_passes(running, measuring, engine, gradients)
            assert running.walk and running.graph
            leaves = running.graph.leaves if running.backward.accumulates else ()
            self._guard.attempt(measuring.probe.attach, running.walk, running.graph.nodes, leaves)

    def _plan(self, running: RunningPass) -> Measuring | None:
        walk, graph = running.walk, running.graph
        if walk is None or graph is None or len(graph.roots) != len(running.roots) or compiling.compiles_autograd():
            return None
        if values.is_capturing():
            return None
        handed = self._maps.handed_to(graph.backward.site.frame) if self._maps else ()
        at_call = self._mentions.seen_from(sys._getframe(), handed)
        scale = self._scalers.scale_of(graph)
        loss = LiveLoss(running, at_call, scale is not None)
        plans = {listener: plan for listener in self._listeners if (plan := listener.plan(graph, loss))}
        if not plans:
            return None
        probe = Probe(self._saved, any(plan.finds_stops for plan in plans.values()), scale or 1.0)
        return Measuring(next(iter(plans.values())), list(plans), loss, probe, scale)  # only the first has shares

    def _run_extra_passes(
        self, running: RunningPass, measuring: Measuring, engine: Callable[..., Any], gradients: Any
    ) -> None:
        if self._records.ledger.is_shared():  # they set all gradients aside, and nothing is recorded meanwhile
            self.failure = "an extra pass would disturb another thread's training"
            return
        guard, plan, leaves = self._guard, measuring.plan, dict(self._records.leaves.living())
        scale = measuring.scale or 1.0
        passes = ExtraPasses(engine, running.roots, gradients, measuring.loss.nodes, leaves, plan.edges, scale)
        self.disturbed = running.backward.number
        before, guard.active, guard.quiet = (guard.active, guard.quiet), False, True
        try:
            for share in plan.shares:
                measuring.shares.append(passes.norms_of(share))
        except Exception as error:
            self.failure = f"an extra pass raised {type(error).__name__}: {error}".partition("\n")[0][:200]
        finally:
            guard.active, guard.quiet = before

    def nested(self, outer: RunningPass, walk: Walk, leaves: set[Leaf]) -> None:
        """Follow a pass that a node of the outer one runs."""
        if (measuring := self._measuring.get(outer)) is not None and outer.walk is not None:
            measuring.nesting = outer.walk.facts.get(torch_api.current_node(), measuring.nesting)
            measuring.nested_calls.add(self._records.sites.at(sys._getframe()))
            if measuring.nesting is not None:
                nodes = walk.needed(())
                measuring.nested.setdefault(measuring.nesting, []).extend(nodes)
                measuring.probe.attach(walk, nodes, leaves)

    def after_pass(self, running: RunningPass, result: Any) -> None:
        measuring, walk, graph = self._measuring.pop(running, None), running.walk, running.graph
        if measuring is None or walk is None or graph is None:
            return
        probe, find = measuring.probe, self._records.leaves.find
        probe.remove()
        for given, gradient in () if running.backward.accumulates else zip(running.inputs, result, strict=True):
            if isinstance(given, torch.Tensor) and (tracked := find(given)) and tracked.fact not in probe.norms:
                probe.arrived(tracked.fact, [gradient])
        for root, node in zip(running.roots, graph.roots, strict=True):
            if node.leaf is not None and node.leaf not in probe.norms:  # the loss is a leaf itself
                probe.arrived(node.leaf, [torch_api.read_grad(root)])
        left_out, scaled = walk.tensors.keys() - graph.leaves, measuring.scale is not None
        nested = measuring.nested, measuring.nested_calls
        event = Measured(graph, probe.norms, probe.repeated, measuring.shares, *nested, left_out, probe.flow, scaled)
        for listener in measuring.listeners:
            listener.measured(event)

    def abandon(self, running: RunningPass) -> None:
        if measuring := self._measuring.pop(running, None):
            measuring.probe.remove()

    def before_step(self, optimizer: torch.optim.Optimizer, fact: Optimizer) -> Effects | None:
        if self._maps is None or values.is_capturing():
            return None
        return Effects(
            optimizer,
            self._records.leaves,
            self._learning.setdefault(fact, {}),
            fact.last_update.tick if fact.last_update else 0,
            self._sizes,
        )

    def after_step(self, update: Update, effects: Effects) -> None:
        assert self._maps is not None
        self._maps.stepped(Stepped(update, effects.previous_tick, effects.after_step()))
