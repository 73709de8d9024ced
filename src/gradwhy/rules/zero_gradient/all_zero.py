"""A run in which no weight ever gets a gradient other than zero, whatever the operation."""

from __future__ import annotations

from gradwhy.operations import PRODUCT_NODES
from gradwhy.trace.events import Graph
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site


class AllZero:
    def __init__(self) -> None:
        self.weights: set[Leaf] = set()  # empty for good, once one has had a slope
        self.call: Site | None = None
        self.ending: tuple[Site, str, bool] | None = None  # where, which node, and whether it multiplies by zeros

    @property
    def holds(self) -> bool:
        return bool(self.weights) and not any(leaf.has_slope for leaf in self.weights)

    def observe(self, graph: Graph) -> bool:
        """Whether this pass has brought new weights under suspicion."""
        if self.call is not None and not self.weights:
            return False
        new = {leaf for leaf in graph.leaves if leaf.is_weight} - self.weights
        if new and self.call is None:
            self.call = graph.backward.site
        self.weights |= new
        if not self.holds:
            self.weights = set()
            return False
        stops = graph.flow.stops if graph.flow else {}
        node = max((node for node in stops if node.site and node.site.stack), key=lambda n: n.sequence, default=None)
        if node is not None and node.site is not None:
            self.ending = node.site, node.kind, node.kind.startswith(PRODUCT_NODES) and stops[node].saved_zeros
        return bool(new)
