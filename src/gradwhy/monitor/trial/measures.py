"""Measure every backward pass of a trial. This reads values and walks graphs, which a watched run must not."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from gradwhy.hooks import state, torch_api, transfers, values
from gradwhy.hooks.guard import Guard
from gradwhy.model.trials import Loss
from gradwhy.monitor.trial.fates import TrialFates
from gradwhy.monitor.trial.roster import Roster
from gradwhy.monitor.trial.terms import TrialTerms
from gradwhy.observe.running import RunningPass
from gradwhy.queries.terms import Summand, by_place
from gradwhy.record.records import Records
from gradwhy.record.schedule import Schedule
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event, Graph, Read
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Leaf, Pass, Update
from gradwhy.trace.measurements import LossDetails, Measured, Norm, Plan, Share
from gradwhy.trace.places import Site

_FIRST_STEPS, _FIRST_PASSES = 32, 512  # that are all inspected
_BEFORE, _AFTER = 3, 16  # steps around a late fault, likewise
_MEASURED_ROUNDS = frozenset({1, 2, 3, 4, 8, 16})  # of a loss with the same terms
_MOST_EXTRA_PASSES = 8
_MOST_WEIGHINGS = 400_000  # norms of weights, over the whole trial
_NOISY = ("dropout", "rsample", "gumbel_softmax")  # torch's functions


class Measures:
    """The recorder shows it every pass, and it has the inspected ones measured as a `PassListener`."""

    def __init__(self, source: Workspace, check_progress: Callable[[], None], looks_at: int = 0) -> None:
        """`looks_at` is a step that is to be inspected, with those around it."""
        self.losses: list[Loss] = []
        self.roster = Roster()
        self._fates, self._terms = TrialFates(self.roster, self.losses), TrialTerms(source, self.roster)
        self._check_progress, self._looks_at = check_progress, looks_at
        self._last_pass: dict[Site, int] = {}
        self._last_update = -1
        self._weighings = 0
        self._rounds: Counter[object] = Counter()
        self._inspected: dict[Pass, tuple[Loss, list[list[Summand]]]] = {}
        self._has_hooks = False

    def finished(self) -> list[Loss]:
        self._fates.enter()
        return list(self.losses)

    def observe(self, event: Event) -> None:
        self._has_hooks |= isinstance(event, Read) and event.by_hook
        self._fates.observe(event)

    def before_pass(self, records: Records, guard: Guard, running: RunningPass) -> None:
        if not (torch_api.inside_transform() or values.is_capturing()):
            self._check_progress()
            guard.attempt(self._note, records, guard, running)

    def _note(self, records: Records, guard: Guard, running: RunningPass) -> None:
        now, graph = running.backward, running.graph or running.copy_graph(records.leaves, None)[1]
        living = self.roster.enrol(records, sys._getframe())
        if (previous := records.ledger.previous) is not None and isinstance(previous.event, Update):
            self._last_update = previous.event.sequence
        boundary = max(self._last_update, self._last_pass.get(now.site, -1))
        self._last_pass[now.site] = now.sequence
        with values.unseen():
            loss = Loss(
                now.site.stack,
                now.step,
                records.ledger.updates,
                _value(guard, running.roots),
                graph.size,
                self.roster.numbers(graph.leaves),
                any(node.leaf is None and node.sequence < boundary for node in graph.nodes),
                now.accumulates,
                self._weigh(living),
                _draws(graph.nodes) if records.schedule.open else None,
                _precisions(running, living.values()),
                any(map(transfers.runs_apart, living.values())),
            )
        self._fates.end_pass()
        self.losses.append(loss)
        self._plan_inspection(records.schedule, now)
        if running.graph is not None and len(graph.roots) == len(running.roots):
            groups = by_place(graph.roots, graph.nodes)
            loss.terms, self._inspected[now] = self._terms.of(graph, groups, boundary), (loss, groups)

    def plan(self, graph: Graph, details: LossDetails) -> Plan | None:
        """A few passes' terms get their norms, by one extra pass each. That must not run the program's own code."""
        if graph.backward not in self._inspected:
            return None
        loss, groups = self._inspected[graph.backward]
        place = loss.stack, tuple(term.stack for term in loss.terms)
        self._rounds[place] += 1
        is_due = self._rounds[place] in _MEASURED_ROUNDS or 0 <= loss.step - self._looks_at < 3
        is_due &= loss.accumulates and 1 < len(loss.terms) <= _MOST_EXTRA_PASSES
        if not is_due or self._has_hooks or details.runs_own_code:
            return Plan((), (), False)
        leaves = [leaf for leaf in graph.leaves if leaf.is_weight]
        shares = [Share(frozenset(summand.edge for summand in group), leaves) for group in groups]
        return Plan([edge for share in shares for edge in share.edges], shares, False)

    def measured(self, event: Measured) -> None:
        loss, _ = self._inspected.pop(event.graph.backward)
        if loss.accumulates:
            loss.norms = self._numbered(event.norms)
            shares = [event.norms] if len(loss.terms) == 1 else event.shares
            if len(shares) == len(loss.terms):
                pairs = zip(loss.terms, shares, strict=True)
                loss.terms = tuple(term._replace(norms=self._numbered(share)) for term, share in pairs)

    def _numbered(self, norms: Mapping[Leaf, Norm]) -> dict[int, float]:
        return self.roster.numbered({leaf: norm for leaf, norm in norms.items() if norm is not None})

    def _weigh(self, living: dict[int, torch.Tensor]) -> dict[int, float] | None:
        trainable = {number: tensor for number, tensor in living.items() if tensor.requires_grad}
        self._weighings += len(trainable)
        if self._weighings > _MOST_WEIGHINGS:
            return None
        return {number: norm for number, tensor in trainable.items() if (norm := values.norm_of(tensor)) is not None}

    def _plan_inspection(self, schedule: Schedule, now: Pass) -> None:
        first = self._looks_at - _BEFORE
        is_early = now.step <= _FIRST_STEPS and now.number <= _FIRST_PASSES
        schedule.is_held = is_early or (first > 0 and first <= now.step <= self._looks_at + _AFTER)
        schedule.due_by = first if now.step < first else 0


def _value(guard: Guard, roots: Any) -> float:
    quiet, guard.quiet = guard.quiet, True
    try:
        return sum(abs(root.detach().sum().item()) for root in roots if isinstance(root, torch.Tensor))
    finally:
        guard.quiet = quiet


def _draws(nodes: Iterable[Node]) -> int | None:
    libraries = {node.site.library for node in nodes if node.site}
    if any(library and library.function.startswith(_NOISY) for library in libraries):
        return None
    return hash(tuple(values.checksum(numbers) for _, numbers in state.random_state()))


def _precisions(running: RunningPass, weights: Iterable[torch.Tensor]) -> frozenset[str]:
    types = {tensor.dtype for tensor in (*running.roots, *weights) if isinstance(tensor, torch.Tensor)}
    of_results = filter(None, map(torch_api.result_dtype_of, running.walk.facts if running.walk else ()))
    return frozenset(str(one).removeprefix("torch.") for one in types.union(of_results) if one.is_floating_point)


def preload() -> None:
    """Pay once, before forking, for what every trial imports. The first optimizer imports dynamo."""
    import torch._dynamo  # noqa: F401
