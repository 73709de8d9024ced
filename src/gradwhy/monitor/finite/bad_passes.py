"""Find the origin of a pass whose loss or gradients are not finite, and hand it on as a suspicion."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from math import isinf
from typing import TYPE_CHECKING, Any

import torch

from gradwhy.hooks import values
from gradwhy.hooks.readings import is_finite
from gradwhy.monitor.finite.calls import Watched
from gradwhy.monitor.finite.harm import BadPass, Harm, has_bad_gradient
from gradwhy.monitor.finite.steepness import scales
from gradwhy.observe import scalers
from gradwhy.observe.walks import Walk, node_of
from gradwhy.record.records import Records
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.nan_origins import NanOrigin

if TYPE_CHECKING:
    from gradwhy.monitor.finite.hindsight import Hindsight

_SEARCHES = 4  # of the program's variables, and replays, after which they grow rare


class BadPasses:
    def __init__(self, records: Records, harm: Harm, hindsight: Hindsight) -> None:
        self._records, self._harm, self._hindsight = records, harm, hindsight

    def _is_news(self) -> bool:
        return self._harm.suspicion is None and not self._harm.is_ruined()

    def before_a_bad_loss(self, watched: Watched) -> bool:
        """Search the graph now, while it still has its saved values. False if an earlier pass is to blame."""
        if not self._is_news():
            return False
        call, loss = watched.call, watched.roots[0]
        call.bad_losses += 1
        searches = call.bad_losses <= _SEARCHES or not call.bad_losses & (call.bad_losses - 1)
        nan_origin, excerpts = self._hindsight.in_graph(loss, sys._getframe() if searches else None)
        if self._is_an_earlier_steps(nan_origin):
            return False
        if self._may_be_the_scale(watched, nan_origin):
            watched.loss = None  # the gradients will tell
        else:
            watched.nan_origin, watched.excerpts = nan_origin, excerpts if searches or not excerpts else ["frequent"]
        return True

    def _is_an_earlier_steps(self, nan_origin: NanOrigin) -> bool:
        if nan_origin.leaf is not None and (nan_origin.leaf.stepped or nan_origin.leaf.last_write):
            self._hindsight.blame_an_earlier_step()
        return self._harm.is_ruined()

    def _may_be_the_scale(self, watched: Watched, nan_origin: NanOrigin) -> bool:
        """Whether a loss may have overflowed only as it was scaled, which by itself spoils no gradient."""
        root = node_of(watched.roots[0])
        is_at_the_root = nan_origin.origin in ("unseen", "first-seen", "operation") and nan_origin.kind == root.name()
        if not (is_at_the_root and isinf(watched.loss or 0.0) and nan_origin.kind.startswith("Mul")):
            return False
        with values.unseen():
            return scalers.scales(nan_origin.site) if watched.transfer else scales(root, self._hindsight.saved)

    def after_a_bad_loss(self, watched: Watched) -> None:
        """The pass has freed its graph, which leaves room for a replay."""
        if not self._is_news():
            return
        nan_origin = self._hindsight.replayed(watched)
        if watched.transfer and (self._is_an_earlier_steps(nan_origin) or self._may_be_the_scale(watched, nan_origin)):
            return
        walk = self._hindsight.locator.walk(watched.roots)
        reached = self._reached(walk)
        accumulates = watched.backward.accumulates
        spoiled = {leaf: t for leaf, t in reached.items() if (has_bad_gradient(t) if accumulates else leaf.is_weight)}
        self._suspect(watched, walk, nan_origin, list(reached), spoiled)

    def after_bad_gradients(self, watched: Watched, asked: Sequence[tuple[Any, torch.Tensor | None]]) -> None:
        """`asked` has the inputs of a `grad()` call, each with its gradient."""
        if not self._is_news():
            return
        hindsight, leaves = self._hindsight, self._records.leaves
        walk = hindsight.locator.walk(watched.roots)
        bad = {id(tensor) for tensor, gradient in asked if gradient is not None and not is_finite(gradient)}
        spoiled = {
            leaf: tensor
            for leaf, tensor in self._reached(walk).items()
            if (has_bad_gradient(tensor) if watched.backward.accumulates else leaf.is_weight and id(tensor) in bad)
        }
        if not spoiled:
            return
        weights = {leaf for leaf in spoiled if leaf.is_weight}
        if watched.wires is not None:
            ends = [(leaves.track(tensor).fact, trip) for tensor, trip in watched.wires.reached]
            trip = min(ends, key=lambda pair: (pair[0] not in weights, pair[1].came_in))[1]
            nan_origin = hindsight.reruns.at_a_trip(watched, walk, trip)
        else:
            nan_origin = hindsight.reruns.at_a_pole(watched, walk, weights or spoiled)
            if nan_origin.limit and hindsight.has_peers:  # their gradients have been added by now
                nan_origin = NanOrigin("another-rank", True, leaf=next(iter(spoiled)))
        watched.call.hooks_all = True  # its next pass may be in the same trouble
        self._suspect(watched, walk, nan_origin, list(spoiled), spoiled)

    def _reached(self, walk: Walk) -> dict[Leaf, torch.Tensor]:
        hides_leaves = any(node.runs_a_pass for node in walk.facts.values())
        is_alone = not self._records.ledger.is_shared()  # else some gradients are another thread's
        return dict(self._records.leaves.living()) if hides_leaves and is_alone else walk.tensors

    def _suspect(
        self, watched: Watched, walk: Walk, nan_origin: NanOrigin, leaves: list[Leaf], spoiled: dict[Leaf, torch.Tensor]
    ) -> None:
        backward, weights = watched.backward, [leaf for leaf in leaves if leaf.is_weight]
        is_scaled = any(scalers.scales(node.site) for node in list(walk.facts.values())[: scalers.NEAR_THE_ROOT])
        trouble = replace(watched.trouble(nan_origin), is_scaled=is_scaled)
        self._harm.suspect(BadPass(trouble, backward.tick, backward.thread, weights), spoiled)
