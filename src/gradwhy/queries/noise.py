"""Weights whose only way to the loss is a value normalised by itself. What they get is rounding noise, and not zero."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping

from gradwhy.queries import graphs
from gradwhy.queries.calls import before_rearranging, size_of
from gradwhy.trace.calls import Call
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Leaf

_NOISE = 1e-5  # of the norm of all gradients


def self_normalisers(graph: Graph) -> Iterator[Node]:
    """Those in the program's own lines. Only a traced pass shows them."""
    for node in graph.nodes if graph.trace else ():
        if node.call is None or node.site is None or not node.site.stack:
            continue
        if node.kind.startswith("Div") and _divides_by_itself(node.call):
            yield node
        if node.kind.startswith("NativeLayerNorm") and _is_over_one_value(node.call):
            yield node


def behind(normaliser: Node, graph: Graph) -> list[Leaf]:
    """A bias may cancel out for a reason of its own, so it counts only if it has no other way to the loss."""
    elsewhere = {node.leaf for node in graphs.below(graph.roots, avoiding=[normaliser])}
    weights = (leaf for leaf in graphs.leaves_below([normaliser]) if leaf.is_weight)
    return [leaf for leaf in weights if len(leaf.shape) > 1 or leaf not in elsewhere]


def with_mere_noise(weights: Iterable[Leaf], norms: Mapping[Leaf, float | None]) -> list[Leaf]:
    most = _NOISE * math.hypot(*filter(None, norms.values()))
    return [leaf for leaf in weights if (norm := norms.get(leaf)) is not None and norm < most < math.inf]


def _is_over_one_value(call: Call) -> bool:
    return all(size_of(value) == 1 for value in call.inputs[1:]) and (call.inputs[0].shape or ())[-1:] == (1,)


def _divides_by_itself(call: Call) -> bool:
    """As `w / w.sum(-1, keepdim=True)` is where that axis has one value, with or without an epsilon."""
    if len(call.inputs) != 2:
        return False
    total = before_rearranging(call.inputs[1])
    while total.call and len(total.inputs) == 1 and total.call.name.startswith(("add", "clamp")):
        total = total.inputs[0]
    is_sum = total.call is not None and total.call.name == "sum" and total.inputs[0] is call.inputs[0]
    return is_sum and size_of(total) == size_of(call.inputs[0])
