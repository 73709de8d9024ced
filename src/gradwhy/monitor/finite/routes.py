"""The way from a loss to the few nodes that can spoil a gradient, and to some leaves that would show it.

It is found once, and followed in every step, with no Python call for any node.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import torch

from gradwhy.hooks import torch_api
from gradwhy.hooks.saved import SavedTensors
from gradwhy.hooks.torch_api import AutogradNode
from gradwhy.monitor.finite.steepness import risky_among
from gradwhy.observe.walks import SHALLOW

MOST_NODES = 200_000
_MOST_HELD = 1 << 26  # bytes of saved values, which live until the pass ends and not until their node has run
_LEAVES_AN_EDGE, _MOST_LEAVES = 4, 32
_LARGE = 1 << 20  # values of a gradient that is read only if no smaller one is near


class Held(NamedTuple):
    """What a route has found in one graph."""

    stops: list[AutogradNode]
    owners: list[AutogradNode]
    names: Sequence[str]
    tensors: list[torch.Tensor | None]  # what each owner saved under each name
    leaves: list[AutogradNode]

    def kept(self) -> dict[AutogradNode, dict[str, torch.Tensor]]:
        kept: dict[AutogradNode, dict[str, torch.Tensor]] = {node: {} for node in self.stops}
        for node, name, tensor in zip(self.owners, self.names, self.tensors, strict=True):
            if tensor is not None and not torch_api.is_emptied(tensor):
                kept[node][name] = tensor
        return kept


class Route(NamedTuple):
    hops: Sequence[tuple[int, int]]  # each takes an input of a node reached before, by the positions of both
    stops: Sequence[int]  # this and the next two are places among the roots and those nodes
    owners: Sequence[int]
    leaves: Sequence[int]
    names: Sequence[str]
    kinds: list[str]  # of the stops and the leaves

    def follow(self, roots: Sequence[AutogradNode], saved: SavedTensors) -> Held | None:
        """None in another graph than it was made for."""
        reached = list(roots)
        try:
            if len(self.hops) > SHALLOW:
                for parent, position in self.hops:
                    edges = reached[parent].metadata[torch_api.EDGES_KEY] = reached[parent].next_functions
                    reached.append(edges[position][0])
            else:
                for parent, position in self.hops:
                    reached.append(reached[parent].next_functions[position][0])
            at = reached.__getitem__
            stops, owners, leaves = [*map(at, self.stops)], [*map(at, self.owners)], [*map(at, self.leaves)]
            if [*map(attrgetter("__class__.__name__"), stops + leaves)] != self.kinds:
                return None
            return Held(stops, owners, self.names, saved.held_by(owners, self.names), leaves)
        except (IndexError, AttributeError, RuntimeError):
            return None


class Survey:
    """The nodes of a live graph, nearest to the loss first. It must not outlive the call that made it."""

    def __init__(self, roots: Sequence[AutogradNode]) -> None:
        self._roots = len(roots)
        self._nodes = list(roots)
        self._ways: list[tuple[int, int]] = [(-1, -1)] * len(roots)
        self._places = {root: at for at, root in enumerate(roots)}
        for at, node in enumerate(self._nodes):
            edges = node.next_functions if at < MOST_NODES else ()
            if len(self._nodes) > SHALLOW and edges:
                torch_api.free_without_recursion(node, edges)
            for position, (child, _) in enumerate(edges):
                if child is not None and child not in self._places:
                    self._places[child] = len(self._nodes)
                    self._nodes.append(child)
                    self._ways.append((at, position))
        self.operations = [node for node in self._nodes if not torch_api.type_of(node).is_leaf]

    def route(self, saved: SavedTensors) -> Route:
        stops = risky_among(self.operations, saved)
        held, leaves = _to_hold(stops, saved), self._leaves_under(stops) if stops else []
        needed = set(range(self._roots))
        for at in map(self._places.__getitem__, stops + leaves):
            while at not in needed:
                needed.add(at)
                at = self._ways[at][0]
        slots = {at: slot for slot, at in enumerate(sorted(needed))}
        hops = [(slots[self._ways[at][0]], self._ways[at][1]) for at in sorted(needed)[self._roots :]]
        places = ([slots[self._places[node]] for node in nodes] for nodes in (stops, [n for n, _ in held], leaves))
        kinds = [type(node).__name__ for node in stops + leaves]
        return Route(hops, next(places), next(places), next(places), [name for _, name in held], kinds)

    def _leaves_under(self, stops: list[AutogradNode]) -> list[AutogradNode]:
        """A few beneath each. Of too many, the first and the last: a NaN runs all the way down."""
        nearest = {node: [node] for node in self._nodes if torch_api.type_of(node).is_leaf}
        for node in sorted(self.operations, key=torch_api.number_of):
            groups = sorted((nearest.get(child, []) for child, _ in node.next_functions), key=len)
            nearest[node] = [*dict.fromkeys(leaf for group in groups for leaf in group)][:_LEAVES_AN_EDGE]
        chosen: dict[AutogradNode, None] = {}
        for group in (nearest.get(child, []) for node in stops for child, _ in node.next_functions):
            chosen |= dict.fromkeys([leaf for leaf in group if leaf.variable.numel() < _LARGE] or group[:1])
        leaves = list(chosen)
        del leaves[_MOST_LEAVES // 2 : -_MOST_LEAVES // 2]
        return leaves


def _to_hold(stops: list[AutogradNode], saved: SavedTensors) -> list[tuple[AutogradNode, str]]:
    found, room = [], _MOST_HELD
    for node in stops:
        items = [] if torch_api.is_custom(node) else [item for item in saved.of(node) if len(item.tensors) == 1]
        size = sum(item.tensors[0].numel() * item.tensors[0].element_size() for item in items)
        if size <= room:
            room -= size
            found += [(node, item.name) for item in items]
    return found
