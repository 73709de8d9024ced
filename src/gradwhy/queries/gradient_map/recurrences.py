"""How many time steps of a recurrence a gradient goes back through."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from gradwhy.model.gradient_map import Reach
from gradwhy.operations import SEQUENCE_NODES
from gradwhy.queries import calls, graphs
from gradwhy.queries.cuts import Cut, Cuts
from gradwhy.queries.gradient_map.cut_search import cause_of
from gradwhy.queries.gradient_map.places import Places
from gradwhy.queries.recurrences import RepeatedCut, repeated_cuts
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site

_SHORTEST = 3  # a network that is called twice, as a discriminator is, is no recurrence
_MOST_FOLLOWED, _MOST_A_SITE = 48, 8  # parameters; each takes a walk of the graph


class Repetition(NamedTuple):
    """One line uses a parameter many times in a forward pass."""

    site: Site
    times: int
    chained: int  # the most of those uses that lie on one path from the loss
    cut: tuple[Cuts, RepeatedCut] | None = None  # a detach of what the parameter computes, that feeds its next use


def repetitions_in(graph: Graph, source: Workspace) -> dict[Leaf, Repetition]:
    users = graphs.users_of(graph.nodes)
    made = {value.call for value in calls.behind(graph.trace.losses if graph.trace else ())}
    recent = (call for call in made if call and call.tick >= graph.backward.tick - 1)
    traced = Counter((value.leaf, call.site) for call in recent for value in set(call.inputs) if value.leaf)
    by_site: dict[Site, list[tuple[Leaf, set[Node], int, int]]] = {}
    for node in graph.nodes:
        uses = set(graphs.consumers(node, users)) if node.leaf is not None else set()
        sites = Counter(use.site for use in uses if use.site is not None)
        if node.leaf is None or not sites:
            continue
        site = sites.most_common(1)[0][0]
        uses = {use for use in uses if use.site is site}
        length = max(use.length if use.kind.startswith(SEQUENCE_NODES) else 1 for use in uses) or 1
        # Behind a cut, the earlier time steps are in the trace, and not in the graph.
        in_graph = len({use.call for use in uses})
        times = length * len(uses) * max(traced[node.leaf, site], in_graph) // in_graph
        if times >= _SHORTEST:
            by_site.setdefault(site, []).append((node.leaf, uses, times, length))
    order = graphs.in_order(graph.nodes)[::-1] if by_site else []
    found: dict[Leaf, Repetition] = {}
    cuts = Cuts(source, graph.trace) if graph.trace else None
    repeated = cache(lambda: repeated_cuts(graph.trace, graph.backward.tick - 1, 1) if graph.trace else [])
    for site, members in by_site.items():
        if len(found) < _MOST_FOLLOWED:
            # Of a cell's weights, only those for its state are used on one another's results.
            times = max(member[2] for member in members)
            chained = 0
            for _, uses, _, length in members[:_MOST_A_SITE]:
                chained = chained if chained >= times else max(chained, length * longest_chain(order, uses))
            using = (use.call for member in members for use in member[1] if use.call)
            last_call = max(using, key=lambda call: call.number, default=None)
            feeding = [cut for cut in repeated() if last_call and cut.feeds(last_call)] if chained < times else []
            for leaf, *_ in members:
                between = next(((cuts, cut) for cut in feeding if cuts and leaf in cut.leaves), None)
                found[leaf] = Repetition(site, times, min(chained, times), between)
    return found


def longest_chain(inputs_first: list[Node], uses: set[Node]) -> int:
    """The most of `uses` that lie on one path."""
    if len(uses) == 1:
        return 1
    depths: dict[Node | None, int] = {}
    for node in inputs_first:
        depths[node] = (node in uses) + max((depths.get(child, 0) for child in node.inputs), default=0)
    return max(depths[use] for use in uses)


def reach_of(leaf: Leaf, repetitions: Mapping[Leaf, Repetition], places: Places) -> Reach | None:
    """Uses that are not chained are time steps only if a cut was seen to carry values from one into the next."""
    repetition = repetitions.get(leaf)
    if repetition is None:
        return None
    if repetition.cut is not None:
        cuts, cut = repetition.cut
        cause, behind = cause_of(places, cuts, Cut(cut.values[-1])), cut.leaves
        # Where an output is fed back without its graph, the gradient still goes back through the state.
        if all(repetitions[other].chained <= repetition.chained for other in behind if other in repetitions):
            return Reach(repetition.chained, repetition.times, cause)
    return Reach(repetition.chained, repetition.chained) if repetition.chained >= _SHORTEST else None
