"""Weights whose only way to the loss is a value divided by itself. What they get is rounding noise, and not zero."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from gradwhy.model.evidence import Occurrence
from gradwhy.queries import graphs
from gradwhy.queries.calls import before_rearranging, size_of
from gradwhy.queries.parameters import names_of
from gradwhy.queries.run import Queries
from gradwhy.rules.zero_gradient.evidence import Flatness
from gradwhy.trace.calls import Call
from gradwhy.trace.events import Graph
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site

_ENOUGH = 4  # passes
_NOISE = 1e-5  # of the norm of the other gradients


class Noise:
    def __init__(self) -> None:
        self._suspects: dict[Site, tuple[Flatness, list[Leaf]]] = {}
        self._cleared: set[Site] = set()
        self.is_undecided = False

    def observe(self, graph: Graph, run: Queries) -> None:
        self.is_undecided = False
        if graph.trace is None or not graph.backward.accumulates:
            return
        for node in graph.nodes:
            site = node.site
            if node.kind.startswith("Div") and node.call and site and site.stack and _divides_by_itself(node.call):
                known = self._suspects.get(site)
                if site not in self._cleared and (known is None or known[0].passes < _ENOUGH):
                    self._measure(graph, site, node.kind, graphs.leaves_below([node]), run)

    def _measure(self, graph: Graph, site: Site, kind: str, below: set[Leaf], run: Queries) -> None:
        norms, known = run.recording.gradient_norms(graph.leaves), self._suspects.pop(site, None)
        whole = math.hypot(*norms.values())
        weights = [leaf for leaf in (known[1] if known else below) if len(leaf.shape) > 1 and leaf.is_weight]
        weights = [leaf for leaf in weights if norms.get(leaf, math.inf) < _NOISE * whole]
        if not weights:
            self._cleared.add(site)
            return
        run.recording.find_names(weights)
        places = Occurrence.at(site), Occurrence.at(graph.backward.site)
        before = known[0] if known else Flatness("noise", kind, *places, names_of(weights), 0, False, ())
        own = max((before.norms or [0.0])[0], math.hypot(*(norms[leaf] for leaf in weights)))
        now = replace(before, parameters=names_of(weights), passes=before.passes + 1, norms=(own, whole))
        self._suspects[site] = now, weights
        self.is_undecided |= now.passes < _ENOUGH

    def conclude(self) -> Iterator[Flatness]:
        return (evidence for evidence, _ in self._suspects.values() if evidence.passes >= _ENOUGH)


def _divides_by_itself(call: Call) -> bool:
    """As `w / w.sum(-1, keepdim=True)` does where that axis has one value, with or without an epsilon."""
    if len(call.inputs) != 2:
        return False
    total = before_rearranging(call.inputs[1])
    while total.call and len(total.inputs) == 1 and total.call.name.startswith(("add", "clamp")):
        total = total.inputs[0]
    is_sum = total.call is not None and total.call.name == "sum" and total.inputs[0] is call.inputs[0]
    return is_sum and size_of(total) == size_of(call.inputs[0])
