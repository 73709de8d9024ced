"""Find the graphs that the program's variables keep alive, and weigh them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from types import FrameType

import torch

from gradwhy.hooks import torch_api
from gradwhy.hooks.saved import SavedTensors
from gradwhy.observe import naming
from gradwhy.observe.walks import Walk
from gradwhy.queries import graphs
from gradwhy.record.records import Records
from gradwhy.trace.facts import Holder, Node, RetainedGraphs

_MOST_NODES = 200_000
_MOST_HOLDERS = 10_000  # of one variable
_HOLDERS_KEPT = 64
_MOST_VARIABLES = 64


class Scales:
    """Counts the bytes of saved tensors and of inputs, each once. Weights would be there anyway, and do not count."""

    def __init__(self, walk: Walk, records: Records, saved: SavedTensors) -> None:
        self._walk, self._saved = walk, saved
        self._lives = {node: live for live, node in walk.facts.items()}
        weights = (tensor for leaf, tensor in records.leaves.living() if leaf.is_weight)
        self._weights = {storage.start for tensor in weights if (storage := torch_api.storage_of(tensor))}
        self._known: dict[Node, list[tuple[range, int, int]]] = {}

    def weigh(self, nodes: Collection[Node]) -> int:
        parts: dict[range, dict[int, int]] = {}
        for node in nodes:
            if node not in self._known:
                self._known[node] = list(self._parts_of(node))
            for storage, address, size in self._known[node]:
                parts.setdefault(storage, {})[address] = size
        # A batch that is a slice of the data set counts for itself alone.
        return sum(min(len(storage), sum(sizes.values())) for storage, sizes in parts.items())

    def _parts_of(self, node: Node) -> Iterator[tuple[range, int, int]]:
        tensors: list[torch.Tensor] = []
        if node.leaf is not None:
            tensors = [self._walk.tensors[node.leaf]]
        elif node.saves:
            tensors = list(self._saved.stored_by(self._lives[node]))
        for tensor in tensors:
            if (storage := torch_api.storage_of(tensor)) and storage.start not in self._weights:
                yield storage, torch_api.address_of(tensor), tensor.numel() * tensor.element_size()


def take_census(frame: FrameType | None, records: Records, saved: SavedTensors) -> list[RetainedGraphs]:
    """One account for each variable that holds graphs, the heaviest first."""
    walk = Walk(records.leaves, _MOST_NODES)
    groups: dict[object, list[Holder]] = {}
    for holder in naming.find_holders(frame, walk, [], records.namespace, most=_MOST_HOLDERS):
        groups.setdefault((holder.variable, holder.scope), []).append(holder)
    records.stamps.recall(list(walk.facts.values()))
    records.leaves.enrol_new()
    scales, fullest = Scales(walk, records, saved), sorted(groups.values(), key=len, reverse=True)
    retained_graphs = (_retained(holders, scales) for holders in fullest[:_MOST_VARIABLES])
    return sorted(retained_graphs, key=lambda retained: (-retained.size, -retained.nodes))


def _retained(holders: list[Holder], scales: Scales) -> RetainedGraphs:
    tops = list(dict.fromkeys(holder.node for holder in holders if holder.node))
    nodes = graphs.below(tops)
    parts = tops if len(tops) > 1 else _summed_up(tops[0])
    ticks = len({part.tick for part in parts})
    return RetainedGraphs(
        tuple(replace(holder, node=None) for holder in holders[:_HOLDERS_KEPT]),
        None if tops[-1].guessed and ticks == len(parts) else tops[-1].site,  # a rare graph may only look like a step's
        len(parts),
        ticks,
        sum(node.leaf is None for node in nodes),
        scales.weigh(nodes),
        any(top.entered_by is not None for top in tops),
    )


def _summed_up(total: Node) -> list[Node]:
    """The additions of a running total, newest first."""
    sums = [total]
    while graphs.is_sum(sums[-1]) and (earlier := sums[-1].inputs[0]) is not None and graphs.is_sum(earlier):
        sums.append(earlier)
    return sums
