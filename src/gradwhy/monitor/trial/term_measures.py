"""Measure, in a trial of a repair, what each term of a loss reaches and gives."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from gradwhy.hooks import torch_api
from gradwhy.hooks.patches import Patches
from gradwhy.model.trials import Loss, Routes, TrialTerm
from gradwhy.monitor.trial.roster import Roster
from gradwhy.observe.extra_passes import ExtraPasses
from gradwhy.observe.walks import Walk
from gradwhy.queries import graphs
from gradwhy.queries.gradient_map import names
from gradwhy.queries.terms import Summand, by_place, count_paths
from gradwhy.queries.weighting import weighting_edges
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Pass
from gradwhy.trace.measurements import Share
from gradwhy.trace.places import Stack

if TYPE_CHECKING:
    from gradwhy.monitor.recorder import Recorder

_MEASURED_ROUNDS = frozenset({1, 2, 3, 4, 8, 16})  # of a loss with the same terms
_MOST_EXTRA_PASSES = 8


class TermMeasures:
    def __init__(self, source: Workspace, roster: Roster, looks_at: int) -> None:
        self._source, self._roster, self._looks_at = source, roster, looks_at
        self._names: dict[tuple[Stack, ...], str] = {}
        self._rounds: Counter[object] = Counter()
        self._groups: list[list[Summand]] = []  # of the last pass
        self._has_hooks = False
        self._notice_hooks()

    def _notice_hooks(self) -> None:
        register = torch.Tensor.register_hook

        def register_hook(tensor: torch.Tensor, hook: Any) -> Any:
            self._has_hooks = True
            return register(tensor, hook)  # type: ignore[no-untyped-call]

        Patches().attribute(torch.Tensor, "register_hook", register_hook)

    def of(self, now: Pass, roots: Sequence[Node], nodes: Sequence[Node], boundary: int) -> tuple[TrialTerm, ...]:
        """None if the forward pass was not inspected. Nodes before `boundary` belong to older graphs."""
        self._groups = by_place(roots, nodes)
        if any(root.site is None and root.leaf is None for root in roots):
            return ()
        order, weighting = graphs.in_order(nodes), weighting_edges(nodes)
        old = {node for node in nodes if node.leaf is None and node.sequence < boundary}
        return tuple(
            TrialTerm(
                self._name_of(group[0], now),
                names.stack_of(group[0].chain[-1]),
                names.operation_of(group[0].chain[-1]),
                self._routes([summand.chain[0] for summand in group], order, old, weighting),
                all(summand.chain[-1] in old for summand in group),
            )
            for group in self._groups
        )

    def _routes(self, tops: list[Node], order: list[Node], old: set[Node], weighting: set[tuple[Node, int]]) -> Routes:
        paths = fresh = count_paths(tops, order, lambda node, at, _: (node, at) not in weighting)
        own = graphs.below(tops) if old or weighting else set()
        if own & old:
            young = [top for top in tops if top not in old]
            fresh = count_paths(young, order, lambda node, at, child: child not in old and (node, at) not in weighting)
        weights = (weight for node, at in weighting if node in own and (weight := node.inputs[at]))
        numbered, numbers = self._roster.numbered, self._roster.numbers
        return Routes(
            numbered(paths),
            numbered(fresh),
            numbers(graphs.leaves_below(weights)),
            numbers(graphs.leaves_below(own & old)),
        )

    def _name_of(self, summand: Summand, now: Pass) -> str:
        parent = summand.edge[0]
        used = names.stack_of(parent) if parent else now.site.stack
        key = used, *map(names.stack_of, summand.chain)
        if key not in self._names:
            given = (names.assigned(self._source, stack, used, parent is None) for stack in key[1:])
            name = next(filter(None, given), None)
            spelled = names.spelled(self._source, summand.chain[0], used) if parent else "loss"
            self._names[key] = name.text if name else spelled
        return self._names[key]

    def measure_apart(
        self,
        recorder: Recorder,
        loss: Loss,
        walk: Walk,
        nodes: Sequence[Node],
        engine: Callable[..., Any],
        roots: Any,
        gradients: Any,
    ) -> None:
        """Give a few passes' terms their norms, by one extra pass each. That must not run the program's own code."""
        place = loss.stack, tuple(term.stack for term in loss.terms)
        self._rounds[place] += 1
        is_due = self._rounds[place] in _MEASURED_ROUNDS or 0 <= loss.step - self._looks_at < 3
        if not (is_due and loss.accumulates and 1 < len(loss.terms) <= _MOST_EXTRA_PASSES):
            return
        if self._has_hooks or any(map(torch_api.is_custom, walk.facts)) or recorder.records.ledger.is_shared():
            return
        live = {node: alive for alive, node in walk.facts.items()}
        edges = [summand.edge for group in self._groups for summand in group]
        passes = ExtraPasses(engine, roots, gradients, live, walk.tensors, edges, 1.0)
        leaves = [node.leaf for node in nodes if node.leaf and node.leaf.is_weight]
        guard = recorder.guard
        before, guard.active, guard.quiet = (guard.active, guard.quiet), False, True
        with contextlib.suppress(Exception):  # the pass at fault fails here first
            shares = [passes.norms_of(Share(frozenset(s.edge for s in group), leaves)) for group in self._groups]
            loss.terms = tuple(
                term._replace(norms=self._roster.numbered({k: v for k, v in share.items() if v is not None}))
                for term, share in zip(loss.terms, shares, strict=True)
            )
        guard.active, guard.quiet = before
