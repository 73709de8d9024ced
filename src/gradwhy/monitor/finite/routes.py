"""The way from a loss to the few nodes that can spoil a gradient. It is found once, and followed in every step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gradwhy.hooks import torch_api
from gradwhy.hooks.saved import SavedTensors
from gradwhy.hooks.torch_api import AutogradNode
from gradwhy.observe.walks import SHALLOW
from gradwhy.operations.slopes import ELEMENTWISE, MASKING, is_steep, stem_of

MOST_NODES = 200_000
_UNDER_A_MASK = 4  # operations that save nothing, through which its effect is followed


class Route(NamedTuple):
    hops: tuple[tuple[int, int], ...]  # each takes an input of a node reached before, by the positions of both
    stops: tuple[tuple[int, type], ...]  # among the roots and those nodes

    def follow(self, roots: list[AutogradNode]) -> list[AutogradNode] | None:
        """The nodes at its stops; None in another graph than it was made for."""
        reached = roots
        try:
            if len(self.hops) > SHALLOW:
                for parent, position in self.hops:
                    edges = reached[parent].next_functions
                    torch_api.free_without_recursion(reached[parent], edges)
                    reached.append(edges[position][0])
            else:
                for parent, position in self.hops:
                    reached.append(reached[parent].next_functions[position][0])
        except (IndexError, AttributeError):
            return None
        nodes = [reached[at] for at, kind in self.stops if type(reached[at]) is kind]
        return nodes if len(nodes) == len(self.stops) else None


class Survey:
    """The operations of a live graph, nearest to the loss first. It must not outlive the call that made it."""

    def __init__(self, roots: Sequence[AutogradNode]) -> None:
        self._roots = len(roots)
        self.nodes = list(roots)
        self._ways: list[tuple[int, int]] = [(-1, -1)] * len(roots)
        seen = set(roots)
        for at, node in enumerate(self.nodes):
            edges = node.next_functions if at < MOST_NODES else ()
            if len(seen) > SHALLOW and edges:
                torch_api.free_without_recursion(node, edges)
            for position, (child, _) in enumerate(edges):
                if child is not None and child not in seen:
                    seen.add(child)
                    if not torch_api.type_of(child).is_leaf:
                        self.nodes.append(child)
                        self._ways.append((at, position))

    def route(self, saved: SavedTensors) -> Route:
        exposed = {node for mask in self.nodes if _stem(mask) in MASKING for node in _under(mask, saved)}
        stops = [at for at, node in enumerate(self.nodes) if node in exposed or _is_risky(node, saved)]
        needed = set(range(self._roots))
        for at in stops:
            while at not in needed:
                needed.add(at)
                at = self._ways[at][0]
        slots = {at: slot for slot, at in enumerate(sorted(needed))}
        hops = tuple((slots[self._ways[at][0]], self._ways[at][1]) for at in sorted(needed)[self._roots :])
        return Route(hops, tuple((slots[at], type(self.nodes[at])) for at in stops))


def _stem(node: AutogradNode) -> str:
    return stem_of(type(node).__name__)


def _is_risky(node: AutogradNode, saved: SavedTensors) -> bool:
    kind = type(node).__name__
    if torch_api.is_custom(node):
        return True
    if kind == "PowBackward0":
        exponent = torch_api.saved_number(node, "exponent")
        return not isinstance(exponent, int | float) or exponent < 1 or exponent % 1 != 0
    return is_steep(kind) and not scales(node, saved)


def scales(node: AutogradNode, saved: SavedTensors) -> bool:
    """Whether a node multiplies or divides by one number that has no graph."""
    edges = node.next_functions
    if _stem(node) not in ("Mul", "Div") or any(child is not None for child, _ in edges[1:]):
        return False
    kept = [tensor for item in saved.of(node) for tensor in item.tensors]
    return len(edges) == 1 or (bool(kept) and not any(tensor.dim() for tensor in kept))


def _under(mask: AutogradNode, saved: SavedTensors) -> list[AutogradNode]:
    """The first nodes that multiply what a mask hands back by values of their own."""
    found: list[AutogradNode] = []
    layer = [mask]
    for _ in range(_UNDER_A_MASK):
        children = [child for node in layer for child, _ in node.next_functions if child is not None]
        layer = [child for child in children if not torch_api.type_of(child).saved or scales(child, saved)][:8]
        found += [child for child in children if child not in layer and _stem(child) in ELEMENTWISE]
    return found
