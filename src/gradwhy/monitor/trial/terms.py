"""Name the terms of a loss in a trial of a repair, and count their paths to each weight."""

from __future__ import annotations

from collections.abc import Sequence

from gradwhy.model.trials import Routes, TrialTerm
from gradwhy.monitor.trial.roster import Roster
from gradwhy.queries import graphs
from gradwhy.queries.gradient_map import names
from gradwhy.queries.operations import function_of
from gradwhy.queries.terms import Summand, count_paths
from gradwhy.queries.weighting import weighting_edges
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Pass
from gradwhy.trace.places import Stack


class TrialTerms:
    def __init__(self, source: Workspace, roster: Roster) -> None:
        self._source, self._roster = source, roster
        self._names: dict[tuple[Stack, ...], str] = {}

    def of(self, graph: Graph, groups: Sequence[list[Summand]], boundary: int) -> tuple[TrialTerm, ...]:
        """None if the forward pass was not inspected. Nodes before `boundary` belong to older graphs."""
        now, nodes = graph.backward, graph.nodes
        if any(root.site is None and root.leaf is None for root in graph.roots):
            return ()
        order, weighting = graphs.in_order(nodes), weighting_edges(nodes)
        old = {node for node in nodes if node.leaf is None and node.sequence < boundary}
        return tuple(
            TrialTerm(
                self._name_of(group[0], now),
                names.stack_of(group[0].chain[-1]),
                function_of(group[0].chain[-1].kind),
                self._routes([summand.chain[0] for summand in group], order, old, weighting),
                all(summand.chain[-1] in old for summand in group),
            )
            for group in groups
        )

    def _routes(self, tops: list[Node], order: list[Node], old: set[Node], weighting: set[tuple[Node, int]]) -> Routes:
        paths = fresh = count_paths(tops, order, lambda node, at, _: (node, at) not in weighting)
        own = graphs.below(tops) if old or weighting else set()
        if own & old:
            young = [top for top in tops if top not in old]
            fresh = count_paths(young, order, lambda node, at, child: child not in old and (node, at) not in weighting)
        weights = (weight for node, at in weighting if node in own and (weight := node.inputs[at]))
        numbered, numbers = self._roster.numbered, self._roster.numbers
        return Routes(
            numbered(paths),
            numbered(fresh),
            numbers(graphs.leaves_below(weights)),
            numbers(graphs.leaves_below(own & old)),
        )

    def _name_of(self, summand: Summand, now: Pass) -> str:
        parent = summand.edge[0]
        used = names.stack_of(parent) if parent else now.site.stack
        key = used, *map(names.stack_of, summand.chain)
        if key not in self._names:
            given = (names.assigned(self._source, stack, used, parent is None) for stack in key[1:])
            name = next(filter(None, given), None)
            spelled = names.spelled(self._source, summand.chain[0], used) if parent else "loss"
            self._names[key] = name.text if name else spelled
        return self._names[key]
