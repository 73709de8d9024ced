"""Backward calls that run without an error, and reach no parameter at all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from gradwhy.queries.cuts import BlamedCut, blame, likeliest, suspects_of
from gradwhy.queries.gradient_fates import Outcome
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Optimizer
from gradwhy.trace.inspections import Asking, KeepInspecting, ListOptimizers, NameLeaves, ReadHistory
from gradwhy.trace.places import Site

_PASSES = 3
EMPTY_UPDATES = 16  # fewer may all have had an empty batch


class EmptyLoss(NamedTuple):
    site: Site
    cut: BlamedCut


class UntracedLoss(NamedTuple):
    """One whose cut is unknown, in a run where nothing ever learnt."""

    site: Site
    begins: Site | None  # the oldest operation of its graph
    updates: int


class EmptyLosses:
    def __init__(self, source: Workspace) -> None:
        self._source = source
        self._counts: Counter[Site] = Counter()
        self._untraced: dict[Site, Site | None] = {}
        self.unfed: set[Optimizer] = set()  # such a loss is why these never find a gradient

    def judge(self, outcomes: Iterable[Outcome]) -> Asking[list[EmptyLoss]]:
        """The calls that have now done so often enough, and whose cut can be named."""
        found = []
        for outcome in outcomes:
            if outcome.followed_by_empty_update and not outcome.trained:
                if not any(leaf.is_parameter or leaf.optimizers for leaf in outcome.graph.leaves):
                    self._counts[outcome.backward.site] += 1
                    if self._counts[outcome.backward.site] == _PASSES:
                        found += yield from self._explain(outcome.graph)
        if any(count < _PASSES for count in self._counts.values()):
            yield KeepInspecting()
        return found

    def conclude(self) -> Asking[list[UntracedLoss]]:
        leaves = [leaf for o in (yield from ListOptimizers()) for leaf in o.leaves] if self._untraced else []
        updates = max((leaf.idle_updates for leaf in leaves), default=0)
        if updates < EMPTY_UPDATES or any(leaf.got_gradient or leaf.changed for leaf in leaves):
            return []
        return [UntracedLoss(site, begins, updates) for site, begins in self._untraced.items()]

    def _explain(self, graph: Graph) -> Asking[list[EmptyLoss]]:
        site, optimizers = graph.backward.site, (yield from ListOptimizers())
        yield NameLeaves([leaf for optimizer in optimizers for leaf in optimizer.leaves])
        cuts = [cut for cut in (yield from ReadHistory()).cuts if cut.leaves]
        suspect = likeliest(suspects_of(self._source, site, cuts), True)
        if suspect is None or suspect.kind == "constant":  # a stand-in for an empty batch is meant
            oldest = min((node for node in graph.nodes if node.site), key=lambda node: node.sequence, default=None)
            self._untraced[site] = oldest.site if oldest else None
            return []
        self.unfed |= {o for o in optimizers if not any(leaf.got_gradient for leaf in o.leaves)}
        return [EmptyLoss(site, blame(suspect, cuts))]
