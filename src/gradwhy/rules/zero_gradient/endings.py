"""Find the one operation at which a gradient turns into zeros, and tell whether it is to blame."""

from __future__ import annotations

from itertools import islice
from operator import attrgetter
from typing import Literal, NamedTuple

from gradwhy.operations import BOUNDED_NODES, COMPARING_NODES, FLAT_NODES, PRODUCT_NODES, SATURATING_NODES
from gradwhy.operations.slopes import NORMALISING, stem_of
from gradwhy.queries import calls, graphs, terms
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Flow, Node
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site

Reason = Literal["flat", "bounded", "saturated", "normalised", "product", "same", "straight"]
_OF_TERMS = ("flat", "normalised", "same", "straight")  # a term that is bounded or saturated may just be satisfied
_SIZES = ("Pow", "Abs", "LinalgVectorNorm", "Norm", "Mul")  # of a difference
_BOUNDING = frozenset("clamp clamp_min clamp_max clip minimum maximum min max where relu hardtanh renorm".split())
_MOST_CALLS = 64
_STRAIGHT = ("ThresholdBackwardBackward", "HardtanhBackwardBackward")
_sequence = attrgetter("sequence")
_RECTIFIERS = ("ReluBackward", "ThresholdBackward")
_RESHAPING = ("View", "UnsafeView", "Select", "Slice", "Squeeze", "Unsqueeze", "Permute", "Transpose", "Split")


class DeadEnd(NamedTuple):
    """It keeps no node, which would keep the whole copy of its graph."""

    site: Site
    kind: str
    reason: Reason


class Endings:
    """Those of one pass."""

    def __init__(self, graph: Graph, flow: Flow) -> None:
        self._graph, self._flow = graph, flow
        self._order = graphs.in_order(graph.nodes)
        self._penalties = _penalties(graph)

    def of_leaves(self) -> dict[Leaf, DeadEnd | None]:
        """For each leaf without a slope so far. None where no one operation is to blame."""
        above: dict[Node, DeadEnd | None] = {}
        for node in self._order:
            for at, child in enumerate(node.inputs):
                if child is None or (node not in self._flow.fed and node not in above):
                    continue
                own = (
                    above[node]
                    if node not in self._flow.fed
                    else None
                    if self._flow.passes(node, at)
                    else self._at(node)
                )
                if child not in above or own is None:
                    above[child] = own
        return {node.leaf: above.get(node) for node in self._order if node.leaf and not node.leaf.has_slope}

    def of_terms(self) -> dict[DeadEnd, set[Leaf]]:
        """The operations at which a whole term of the loss ends, each with the weights that lie behind it."""
        found: dict[DeadEnd, set[Leaf]] = {}
        for stopping in terms.stopped(self._graph, self._flow):
            endings = {self._at(node) for node in stopping}
            ending = self._without_curvature(stopping) if None in endings else self._at(max(stopping, key=_sequence))
            if ending is not None and ending.reason in _OF_TERMS:
                weights = {leaf for leaf in graphs.leaves_below(stopping) if leaf.is_weight}
                found.setdefault(ending, set()).update(weights)
        return found

    def _without_curvature(self, stopping: set[Node]) -> DeadEnd | None:
        """A second derivative through a function of straight pieces is 0, and so are its products with weights."""
        straight = [node for node in stopping if node.kind.startswith(_STRAIGHT)]
        others = (self._flow.stops.get(node) for node in stopping.difference(straight))
        if not straight or not all(stop and stop.saved_zeros for stop in others):
            return None
        forward = max(straight, key=_sequence).inputs[-1]
        return (
            DeadEnd(forward.site, forward.kind, "straight") if forward and forward.site and forward.site.stack else None
        )

    def dead_units(self) -> Node | None:
        """The last ReLU after a layer that got a gradient and handed none on. One that is a hinge may be satisfied."""
        dead = (
            node for node in self._flow.stops if node.kind.startswith(_RECTIFIERS) and self._reason(node) == "bounded"
        )
        return max((node for node in dead if _follows_a_layer(node)), key=_sequence, default=None)

    def _at(self, node: Node) -> DeadEnd | None:
        reason = self._reason(node)
        return DeadEnd(node.site, node.kind, reason) if reason and node.site and node.site.stack else None

    def _reason(self, node: Node) -> Reason | None:
        kind, stop = node.kind, self._flow.stops.get(node)
        if stop is None or stop.absent:
            return None
        if kind.startswith(FLAT_NODES):
            return "flat"
        if kind.startswith(BOUNDED_NODES + SATURATING_NODES):
            return None if node in self._penalties else "bounded" if kind.startswith(BOUNDED_NODES) else "saturated"
        if stem_of(kind) in NORMALISING:
            return "normalised" if node.length == 1 else None
        if kind.startswith(PRODUCT_NODES) and len(stop.zero) > 1 and zero_factors(node):
            return "product"
        is_size = stem_of(kind) in _SIZES and stop.saved_zeros and _is_difference(node.inputs[0])
        is_size &= stem_of(kind) != "Mul" or node.inputs[0] is node.inputs[-1]
        is_same = is_size or (kind.startswith(COMPARING_NODES) and node.saves)
        return "same" if is_same and not _measures_an_excess(node) else None


def _measures_an_excess(node: Node) -> bool:
    """Whether it measures how far values lie beyond a bound, or from their bounded selves. That is a hinge."""
    operands = node.call.inputs if node.call else ()
    near = calls.behind(operands, lambda value: not any(one.leaf and one.leaf.is_weight for one in value.inputs[1:]))
    return any(value.call and value.call.name.rstrip("_") in _BOUNDING for value in islice(near, _MOST_CALLS))


def _follows_a_layer(node: Node) -> bool:
    below = node.inputs[0]
    while below is not None and len(below.inputs) == 1 and below.kind.startswith(_RESHAPING):
        below = below.inputs[0]
    return below is not None and (below.kind.startswith(("Addmm", "Mm", "Convolution")) or "Norm" in below.kind)


def _is_difference(node: Node | None) -> bool:
    while node is not None and len(node.inputs) == 1 and not node.saves:
        node = node.inputs[0]
    return node is not None and stem_of(node.kind) == "Sub"


def zero_factors(product: Node) -> list[Leaf]:
    """The weights in a product that are zero throughout, and get no gradient to change that."""
    found = []
    for node in product.inputs:
        while node is not None and len(node.inputs) == 1:
            node = node.inputs[0]
        if node is not None and node.leaf is not None and node.leaf.is_zero and not node.leaf.has_slope:
            found.append(node.leaf)
    return found


def _penalties(graph: Graph) -> set[Node]:
    """The nodes whose values go into the loss as they are, or squared. A bound among them is a hinge."""
    passing = (*terms.SCALES, *terms.REDUCTIONS, *terms.GATHERS, "PowBackward", "View", "Squeeze", "Max")
    linear, found, pending = terms.linear_part(graph), set(graph.roots), list(graph.roots)
    while pending:
        node = pending.pop()
        children = [child for child in node.inputs if child is not None and child not in found]
        if node.kind.startswith(passing) and (stem_of(node.kind) != "Sub" or node in linear):
            found.update(children)
            pending += children
    return found
