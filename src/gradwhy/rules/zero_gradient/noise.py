"""Follow weights that get only rounding noise through a few passes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from gradwhy.model.evidence import Occurrence
from gradwhy.queries import noise
from gradwhy.queries.parameters import names_of
from gradwhy.queries.run import Queries
from gradwhy.rules.zero_gradient.evidence import Flatness
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site

_ENOUGH = 4  # passes


class Noise:
    def __init__(self) -> None:
        self._suspects: dict[Site, tuple[Flatness, list[Leaf]]] = {}
        self._cleared: set[Site] = set()
        self.is_undecided = False

    def observe(self, graph: Graph, run: Queries) -> None:
        self.is_undecided = False
        for node in noise.self_normalisers(graph) if graph.backward.accumulates else ():
            assert node.site is not None
            known = self._suspects.get(node.site)
            if node.site not in self._cleared and (known is None or known[0].passes < _ENOUGH):
                self._measure(graph, node.site, node, run)

    def _measure(self, graph: Graph, site: Site, node: Node, run: Queries) -> None:
        norms, known = run.recording.gradient_norms(graph.leaves), self._suspects.pop(site, None)
        weights = noise.with_mere_noise(known[1] if known else noise.behind(node, graph), norms)
        if not weights:
            self._cleared.add(site)
            return
        run.recording.find_names(weights)
        places = Occurrence.at(site), Occurrence.at(graph.backward.site)
        reason = "noise" if node.kind.startswith("Div") else "norm"
        before = known[0] if known else Flatness(reason, node.kind, *places, names_of(weights), 0, False, ())
        own = max((before.norms or [0.0])[0], math.hypot(*(norms[leaf] for leaf in weights)))
        whole = math.hypot(*norms.values())
        now = replace(before, parameters=names_of(weights), passes=before.passes + 1, norms=(own, whole))
        self._suspects[site] = now, weights
        self.is_undecided |= now.passes < _ENOUGH

    def conclude(self) -> Iterator[Flatness]:
        return (evidence for evidence, _ in self._suspects.values() if evidence.passes >= _ENOUGH)
