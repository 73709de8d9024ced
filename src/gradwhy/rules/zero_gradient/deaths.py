"""A ReLU whose units all die during the training, so that most of the model stops learning."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gradwhy.model.evidence import Occurrence
from gradwhy.queries import graphs
from gradwhy.queries.parameters import leaf_name, names_of
from gradwhy.queries.run import Queries
from gradwhy.rules.zero_gradient.evidence import Flatness
from gradwhy.trace.events import Graph
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site

_ENOUGH = 20  # passes in a row, up to the last


class _Death(NamedTuple):
    site: Site
    kind: str
    weights: list[Leaf]
    watched: Leaf
    since: int


class Deaths:
    def __init__(self) -> None:
        self._by_call: dict[Site, _Death] = {}
        self._asked: set[tuple[Leaf, int]] = set()
        self.is_undecided = False

    def observe(self, graph: Graph, run: Queries) -> None:
        self.is_undecided, call = False, graph.backward.site
        watched = min((leaf for leaf in graph.leaves if leaf.drought), key=lambda leaf: leaf.serial, default=None)
        if watched is None or watched.drought is None or (call in self._by_call and self._holds(self._by_call[call])):
            return
        if graph.flow is None or graph.roots[0].site is None:  # the next pass will have both
            self.is_undecided = (watched, watched.drought.since) not in self._asked
            self._asked.add((watched, watched.drought.since))
            return
        from gradwhy.rules.zero_gradient.endings import Endings

        node = Endings(graph, graph.flow).dead_units()
        if node is not None and node.site is not None and node.site.stack:
            norms = run.recording.gradient_norms(graphs.leaves_below([node]))
            dead = [leaf for leaf, norm in norms.items() if leaf.is_weight and not norm]
            if watched in dead and 2 * sum(leaf.elements for leaf in dead) > sum(
                leaf.elements for leaf in graph.leaves
            ):
                run.recording.find_names(dead)
                self._by_call[call] = _Death(node.site, node.kind, dead, watched, watched.drought.since)

    def _holds(self, death: _Death) -> bool:
        return death.watched.drought is not None and death.watched.drought.since == death.since

    def conclude(self) -> Iterator[Flatness]:
        for call, (site, kind, weights, watched, _) in self._by_call.items():
            if (drought := watched.drought) is not None and drought.passes >= _ENOUGH:
                places, names = (Occurrence.at(site), Occurrence.at(call)), names_of(weights)
                yield Flatness(
                    "dead", kind, *places, names, drought.passes, False, (), False, drought, leaf_name(watched)
                )
