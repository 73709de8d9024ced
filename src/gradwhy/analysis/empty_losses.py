"""Backward calls that run without an error, and reach no parameter at all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from gradwhy.analysis.cuts import BlamedCut, blame, likeliest, suspects_of
from gradwhy.analysis.gradient_fates import Outcome
from gradwhy.model.facts import Optimizer
from gradwhy.model.inspections import Asking, KeepInspecting, ListOptimizers, NameLeaves, ReadHistory
from gradwhy.model.places import Site
from gradwhy.source.workspace import Workspace

_PASSES = 3


class EmptyLoss(NamedTuple):
    site: Site
    cut: BlamedCut


class EmptyLosses:
    def __init__(self, source: Workspace) -> None:
        self._source = source
        self._counts: Counter[Site] = Counter()
        self.unfed: set[Optimizer] = set()  # such a loss is why these never find a gradient

    def judge(self, outcomes: Iterable[Outcome]) -> Asking[list[EmptyLoss]]:
        """The calls that have now done so often enough, and whose cut can be named."""
        found = []
        for outcome in outcomes:
            if outcome.followed_by_empty_update and not outcome.trained:
                if not any(leaf.is_parameter or leaf.optimizers for leaf in outcome.graph.leaves):
                    self._counts[outcome.backward.site] += 1
                    if self._counts[outcome.backward.site] == _PASSES:
                        found += yield from self._explain(outcome.backward.site)
        if any(count < _PASSES for count in self._counts.values()):
            yield KeepInspecting()
        return found

    def _explain(self, site: Site) -> Asking[list[EmptyLoss]]:
        optimizers = yield from ListOptimizers()
        yield NameLeaves([leaf for optimizer in optimizers for leaf in optimizer.leaves])
        cuts = [cut for cut in (yield from ReadHistory()).cuts if cut.leaves]
        suspect = likeliest(suspects_of(self._source, site, cuts), True)
        if suspect is None or suspect.kind == "constant":  # a stand-in for an empty batch is meant
            return []
        self.unfed |= {o for o in optimizers if not any(leaf.got_gradient for leaf in o.leaves)}
        return [EmptyLoss(site, blame(suspect, cuts))]
