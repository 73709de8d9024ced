"""See which weights get a gradient other than zero, and where the gradient of the others ends."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import torch

from gradwhy.hooks import compiling, readings, snapshots, torch_api, values
from gradwhy.hooks.saved import SavedTensors
from gradwhy.hooks.sharding import local_part
from gradwhy.observe.droughts import Droughts
from gradwhy.observe.probes import Probe
from gradwhy.observe.running import RunningPass
from gradwhy.observe.thread_safety import with_readable_gradients
from gradwhy.queries import terms
from gradwhy.record.leaves import Tracked
from gradwhy.record.records import Records
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Need

_MOST_WATCHED = 4  # of the weights that one line has made
_MOST_SIZES = 3
_MOST_FOLLOWED = 20_000  # nodes
_WHOLE, _SAMPLE, _MOST_SAMPLED = 1 << 14, 1024, 20_000


class Slopes:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._sloped: dict[Leaf, torch.Tensor | None] = {}  # a mask over a sample; None once it is full
        # For each call, the sizes of the graphs whose terms and weights have all been seen to have a slope.
        self._flowing: dict[Site, set[int]] = {}
        self._zeros: set[Leaf] = set()
        self._has_slopes = False
        self.droughts = Droughts(records)
        self.watched: list[tuple[Leaf, Tracked]] = []  # these are read between windows too

    def before_pass(self, running: RunningPass, saved: SavedTensors) -> None:
        site, walk, graph = running.backward.site, running.walk, running.graph
        if walk is None or graph is None or not running.backward.accumulates or compiling.compiles_autograd():
            return
        if values.is_capturing() or Need.SLOPES not in self._records.needs:
            return
        sizes = self._flowing.get(site, ())
        is_new = len(sizes) < _MOST_SIZES and graph.size > max(sizes, default=0)  # a term may have joined
        if (is_new or self.droughts.is_on(site)) and graph.size <= _MOST_FOLLOWED:
            running.probe = Probe(saved, True, 1.0)
            running.probe.attach(walk, graph.nodes, ())

    def after_pass(self, running: RunningPass) -> None:
        walk, graph = running.walk, running.graph
        if walk is None or graph is None or values.is_capturing():
            return
        if running.probe is not None:
            running.probe.remove()
            running.graph = replace(graph, flow=running.probe.flow)
        self._records.leaves.note_decay()
        _read({leaf: walk.tensors[leaf] for leaf in graph.leaves if leaf.is_weight and not leaf.has_slope})
        with values.unseen():
            for leaf in graph.leaves:
                if leaf.is_weight and (leaf.is_zero or not leaf.has_slope):
                    tensor = walk.tensors[leaf]
                    leaf.has_slope |= not running.backward.accumulates or torch_api.read_grad(tensor) is None
                    leaf.is_zero = not leaf.has_slope and values.is_zero(tensor)
                if leaf.decay and self._sloped.get(leaf, True) is not None and running.backward.accumulates:
                    self._sample(leaf, torch_api.read_grad(walk.tensors[leaf]))
        if running.probe is not None and (flow := running.probe.flow) is not None:
            has_zeros = any(leaf.is_weight and not leaf.has_slope for leaf in graph.leaves)
            if not (flow.stops and (has_zeros or any(terms.stopped(graph, flow)))):
                self._flowing.setdefault(running.backward.site, set()).add(graph.size)
        if Need.SLOPES in self._records.needs:
            self._choose_watched(graph.leaves)
        if Need.SLOPES in self._records.needs or Need.SIZES in self._records.needs:
            self.droughts.in_window(running.backward, {leaf: walk.tensors[leaf] for leaf in graph.leaves})

    def _sample(self, leaf: Leaf, gradient: torch.Tensor | None) -> None:
        """Weight decay changes every value, so only the gradient tells which of them learn."""
        own = None if gradient is None else local_part(gradient)
        if own is None or not values.is_readable(own) or not own.numel():
            return
        size = own.numel() if own.numel() <= _WHOLE else _SAMPLE
        mask = values.every_nth(own, snapshots.stride_for(own.numel(), size), size) != 0
        if (before := self._sloped.get(leaf)) is not None and before.shape == mask.shape:
            mask |= before
        leaf.sloped_share = int(readings.item(torch.count_nonzero(mask))) / len(mask)
        if len(self._sloped) > _MOST_SAMPLED:
            self._sloped = {known: kept for known, kept in self._sloped.items() if not known.is_gone}
        self._sloped[leaf] = mask if leaf.sloped_share < 1 else None

    def _choose_watched(self, reached: Collection[Leaf]) -> None:
        """A few small ones stand for the rest. If nothing learns, no training is slowed by reading them all."""
        self._has_slopes |= any(leaf.has_slope for leaf in reached)
        self._zeros = {leaf for leaf in (*self._zeros, *reached) if leaf.zero_passes and not leaf.has_slope}
        by_line: dict[Site | None, list[tuple[Leaf, Tracked]]] = {}
        for leaf, tensor in self._records.leaves.living() if self._zeros else ():
            if leaf in self._zeros:
                by_line.setdefault(leaf.site, []).append((leaf, self._records.leaves.track(tensor)))
        most = _MOST_WATCHED if self._has_slopes else None
        self.watched = [
            one for group in by_line.values() for one in sorted(group, key=lambda one: one[0].elements)[:most]
        ]

    def between_windows(self, roots: Iterable[object]) -> None:
        """After a pass from these roots."""
        if values.is_capturing():
            return
        self.watched = [(leaf, one) for leaf, one in self.watched if not leaf.has_slope and one.tensor() is not None]
        readable = with_readable_gradients(self._records, (leaf for leaf, _ in self.watched), roots)
        tensors = {leaf: one.tensor() for leaf, one in self.watched if leaf in readable}
        _read({leaf: tensor for leaf, tensor in tensors.items() if tensor is not None})


def _read(weights: Mapping[Leaf, torch.Tensor]) -> None:
    """A report also needs the graph to show where the gradient ends."""
    gradients = {leaf: one for leaf, tensor in weights.items() if (one := torch_api.read_grad(tensor)) is not None}
    zero = readings.zeros_among(gradients)
    for leaf in gradients:
        leaf.has_slope = leaf not in zero
        leaf.zero_passes += leaf in zero
