"""See which weights get a gradient other than zero, and where the gradient of the others ends."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterable
from dataclasses import replace

import torch

from gradwhy.hooks import compiling, readings, snapshots, torch_api, values
from gradwhy.hooks.saved import SavedTensors
from gradwhy.hooks.sharding import local_part
from gradwhy.observe.probes import Probe
from gradwhy.observe.running import RunningPass
from gradwhy.observe.thread_safety import with_readable_gradients
from gradwhy.record.records import Records
from gradwhy.trace.facts import Leaf
from gradwhy.trace.inspections import Need
from gradwhy.trace.places import Site

_MOST_FOLLOWED = 20_000  # nodes
_WHOLE, _SAMPLE, _MOST_SAMPLED = 1 << 14, 1024, 20_000


class Slopes:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._sloped: dict[Leaf, torch.Tensor | None] = {}  # a mask over a sample; None once it is full
        self._followed: set[Site] = set()  # the calls whose first pass has been
        self.wanted: Collection[Site] = ()  # and those whose inspected passes all are
        self.watched: list[tuple[Leaf, weakref.ref[torch.Tensor]]] = []  # these are read between windows too

    def before_pass(self, running: RunningPass, saved: SavedTensors) -> None:
        site, walk, graph = running.backward.site, running.walk, running.graph
        if walk is None or graph is None or not running.backward.accumulates or compiling.compiles_autograd():
            return
        if values.is_capturing() or Need.SLOPES not in self._records.needs:
            return
        if (site in self.wanted or site not in self._followed) and graph.size <= _MOST_FOLLOWED:
            self._followed.add(site)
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
        with values.unseen():
            for leaf in graph.leaves:
                if not leaf.has_slope and leaf.is_weight:
                    tensor = walk.tensors[leaf]
                    _read(leaf, tensor)
                    leaf.has_slope |= not running.backward.accumulates or torch_api.read_grad(tensor) is None
                    leaf.is_zero = not leaf.has_slope and values.is_zero(tensor)
                if leaf.decay and self._sloped.get(leaf, True) is not None and running.backward.accumulates:
                    self._sample(leaf, torch_api.read_grad(walk.tensors[leaf]))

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

    def watch(self, leaves: Collection[Leaf], waits: bool) -> None:
        living = self._records.leaves.living() if leaves else ()
        self.watched = [
            (leaf, weakref.ref(t)) for leaf, t in living if leaf in leaves and (waits or not readings.makes_us_wait(t))
        ]

    def between_windows(self, roots: Iterable[object]) -> None:
        """After a pass from these roots."""
        self.watched = [(leaf, ref) for leaf, ref in self.watched if not leaf.has_slope and ref() is not None]
        readable = with_readable_gradients(self._records, (leaf for leaf, _ in self.watched), roots)
        with values.unseen():
            for leaf, ref in self.watched:
                if leaf in readable and (tensor := ref()) is not None:
                    _read(leaf, tensor)


def _read(leaf: Leaf, tensor: torch.Tensor) -> None:
    if (gradient := torch_api.read_grad(tensor)) is not None:
        own = local_part(gradient)  # a report also needs the graph to show where the gradient ends
        leaf.has_slope = not (values.is_zero(own) and (own is gradient or own.numel()))
        leaf.zero_passes += not leaf.has_slope
