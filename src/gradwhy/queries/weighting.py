"""Find what only weights a log-probability. That is an advantage, and so meant as a constant."""

from __future__ import annotations

from collections.abc import Iterable

from gradwhy.operations import LOGARITHM_NODES, PICKING_NODES, RATIO_NODES, nodes_of
from gradwhy.queries import graphs
from gradwhy.trace.facts import Node

_PRODUCT = nodes_of(["mul"])
_DEEPEST = 12


def weighting_edges(nodes: Iterable[Node]) -> set[tuple[Node, int]]:
    """The edges from the product of a log-probability and a weight to that weight."""
    found = set()
    verdicts: dict[object, bool] = {}  # by place, as an episode has one product for each of its moves
    for node in nodes:
        if not node.kind.startswith(_PRODUCT) or None in node.inputs:
            continue
        for at, (weight, other) in enumerate((node.inputs, node.inputs[::-1]) if len(node.inputs) == 2 else ()):
            assert weight is not None and other is not None
            place = node.site or node, at
            if place not in verdicts:
                verdicts[place] = _is_weighted(other, weight)
            if verdicts[place]:
                found.add((node, at))
    return found


def _is_weighted(factor: Node, weight: Node) -> bool:
    """An entropy or a focal loss computes its weight from the same scores, and means to train through it."""
    logarithm = _logarithm_behind(factor)
    if logarithm is None:
        return False
    own = graphs.leaves_below([logarithm])
    return not own <= graphs.leaves_below([weight])


def _logarithm_behind(node: Node) -> Node | None:
    """The log-probabilities from which a value is only picked, or of which it is a ratio."""
    for _ in range(_DEEPEST):
        library = node.site.library if node.site else None
        if node.kind.startswith(LOGARITHM_NODES) or (library is not None and library.function == "log_prob"):
            return node
        operands = [child for child in node.inputs if child is not None]
        is_scaled = node.kind.startswith(_PRODUCT) and len(operands) == 1
        if not operands or not (is_scaled or node.kind.startswith(PICKING_NODES + RATIO_NODES)):
            return None
        node = operands[0]
    return None
