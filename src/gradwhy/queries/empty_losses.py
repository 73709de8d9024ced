"""Backward calls that run without an error, and reach no parameter at all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from gradwhy.queries import calls
from gradwhy.queries.cuts import BlamedCut
from gradwhy.queries.gradient_fates import Outcome
from gradwhy.queries.untraced_cuts import cut_of_loss
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph
from gradwhy.trace.leaves import Leaf, Optimizer
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Recording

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
    frozen: tuple[
        Leaf, ...
    ] = ()  # the parameters that it is computed from, newest first, if no optimizer has any other


class EmptyLosses:
    def __init__(self, source: Workspace, recording: Recording) -> None:
        self._source, self._recording = source, recording
        self._counts: Counter[Site] = Counter()
        self._untraced: dict[Site, UntracedLoss] = {}
        self.unfed: set[Optimizer] = set()  # such a loss is why these never find a gradient

    @property
    def is_undecided(self) -> bool:
        return any(count < _PASSES for count in self._counts.values())

    def judge(self, outcomes: Iterable[Outcome]) -> list[EmptyLoss]:
        """The calls that have now done so often enough, and whose cut can be named."""
        found = []
        for outcome in outcomes:
            if outcome.followed_by_empty_update and not (outcome.trained or outcome.hooked):
                if not any(leaf.is_parameter or leaf.optimizers for leaf in outcome.graph.leaves):
                    before = self._counts[outcome.backward.site]
                    self._counts[outcome.backward.site] += outcome.backward.times
                    if before < _PASSES <= self._counts[outcome.backward.site]:
                        found += self._explain(outcome.graph)
        return found

    def conclude(self) -> list[UntracedLoss]:
        optimizers = self._recording.optimizers() if self._untraced else []
        leaves = [leaf for optimizer in optimizers for leaf in optimizer.leaves]
        updates = max((leaf.idle_updates for leaf in leaves), default=0)
        if not any(leaf.trainable for leaf in leaves) and any(loss.frozen for loss in self._untraced.values()):
            updates = max((optimizer.updates for optimizer in optimizers), default=0)
        if updates < EMPTY_UPDATES or any(leaf.got_gradient or leaf.changed for leaf in leaves):
            return []
        return [loss._replace(updates=updates) for loss in self._untraced.values()]

    def _explain(self, graph: Graph) -> list[EmptyLoss]:
        site, optimizers = graph.backward.site, self._recording.optimizers()
        self._recording.find_names([leaf for optimizer in optimizers for leaf in optimizer.leaves])
        cut = cut_of_loss(self._source, site, graph.trace)
        if cut is None or cut.kind == "constant":  # a stand-in for an empty batch is meant
            oldest = min((node for node in graph.nodes if node.site), key=lambda node: node.sequence, default=None)
            used = {value.leaf for value in calls.behind(graph.trace.losses if graph.trace else ())}
            frozen = [leaf for leaf in used if leaf and leaf.is_parameter and not leaf.trainable]
            if any(leaf.trainable for optimizer in optimizers for leaf in optimizer.leaves):
                frozen = []
            frozen.sort(key=lambda leaf: -leaf.serial)
            self._untraced[site] = UntracedLoss(site, oldest.site if oldest else None, 0, tuple(frozen))
            return []
        self.unfed |= {o for o in optimizers if not any(leaf.got_gradient for leaf in o.leaves)}
        return [EmptyLoss(site, cut)]
