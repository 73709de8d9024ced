"""Notice when the gradient of a model's first layer turns to zeros, and follow it from then on, pass by pass."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import torch

from gradwhy.hooks import readings, torch_api, values
from gradwhy.observe.thread_safety import with_readable_gradients
from gradwhy.record.leaves import Tracked
from gradwhy.record.records import Records
from gradwhy.trace.leaves import Drought, Leaf, Pass
from gradwhy.trace.places import Site

_WATCHED = 2  # weights of a backward call
_GAPS = 16, 512  # the fewest and the most passes between two looks; between those, an eighth of the run so far
_LINGER = 64  # passes that are all read after a zero, as a dying layer flickers
_MOST_CALLS = 16


@dataclass(eq=False, repr=False)
class _Watch:
    weights: dict[Leaf, Tracked]
    slopes: dict[Leaf, int] = field(default_factory=dict)  # the last step in which each had one
    due: int = 0  # the count of passes from which it is read again
    zero_at: float = -math.inf


class Droughts:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._watches: dict[Site, _Watch] = {}
        self.due: float = math.inf

    def is_on(self, site: Site) -> bool:
        return site in self._watches and any(leaf.drought for leaf in self._watches[site].weights)

    def in_window(self, backward: Pass, reached: Mapping[Leaf, torch.Tensor]) -> None:
        first = sorted((leaf for leaf in reached if leaf.is_parameter), key=lambda leaf: leaf.serial)[:_WATCHED]
        watch = self._watches.get(backward.site)
        if not first or not backward.accumulates or (watch is None and len(self._watches) >= _MOST_CALLS):
            return
        if watch is None or list(watch.weights) != first:
            watch = self._watches[backward.site] = _Watch(
                {leaf: self._records.leaves.track(reached[leaf]) for leaf in first}
            )
        self._read(watch, backward, first)

    def begins(self, backward: Pass, roots: Iterable[object]) -> bool:
        """After a pass between windows: whether a gradient has just turned to zeros."""
        watch, was_on = self._watches.get(backward.site), self.is_on(backward.site)
        if watch is not None and backward.number >= watch.due and not values.is_capturing():
            self._read(watch, backward, with_readable_gradients(self._records, watch.weights, roots))
        elif backward.number >= self.due + _GAPS[0]:  # the call that is due no longer runs
            self.due = min((one.due for one in self._watches.values() if one.due > self.due), default=math.inf)
        return self.is_on(backward.site) and not was_on

    def _read(self, watch: _Watch, backward: Pass, leaves: Iterable[Leaf]) -> None:
        weights = {leaf: tensor for leaf in leaves if (tensor := watch.weights[leaf].tensor()) is not None}
        gradients = {leaf: one for leaf, tensor in weights.items() if (one := torch_api.read_grad(tensor)) is not None}
        zero = readings.zeros_among(gradients)
        for leaf in gradients:
            if leaf not in zero:
                watch.slopes[leaf], leaf.drought = backward.step, None
            elif leaf in watch.slopes:
                known = leaf.drought or Drought(watch.slopes[leaf], backward.step, 0)
                leaf.drought, watch.zero_at = known._replace(passes=known.passes + 1), backward.number
        gap = min(max(_GAPS[0], backward.number // 8), _GAPS[1])
        watch.due = backward.number + (1 if backward.number < watch.zero_at + _LINGER else gap)
        self.due = min(one.due for one in self._watches.values() if one.due + _GAPS[0] > backward.number)
