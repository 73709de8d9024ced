"""Tell whether a detach that ran many times in one forward pass keeps every time step from the one before."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from typing import NamedTuple

from gradwhy.operations import SEQUENCE_NODES
from gradwhy.operations.slopes import stem_of
from gradwhy.queries import graphs
from gradwhy.queries.gradient_map.cut_search import CutSearch
from gradwhy.queries.gradient_map.places import Places
from gradwhy.queries.gradient_map.recurrences import longest_chain
from gradwhy.rules.cut_recurrence.purposes import carries_a_state, only_repeats
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Cut, Leaf, Node
from gradwhy.trace.inspections import Asking, ListResults
from gradwhy.trace.places import Site

_SHORTEST = 3  # a network that is called twice, as a discriminator is, is no recurrence
_MOST_FOLLOWED = 64  # parameters; each takes a walk of the graph


class ShortLoop(NamedTuple):
    used: Site  # where the detached state goes into the next time step
    time_steps: int
    leaves: list[Leaf]


def cut_short(graph: Graph, cut: Cut, source: Workspace) -> Asking[ShortLoop | None]:
    users = graphs.users_of(graph.nodes)
    weights = [node for node in graph.nodes if node.leaf in cut.leaves and node.leaf and node.leaf.is_weight]
    uses = {node: {use for use in graphs.consumers(node, users) if use.site} for node in weights[-_MOST_FOLLOWED:]}
    order = graphs.in_order(graph.nodes)[::-1]
    if any(use.length != 1 and use.kind.startswith(SEQUENCE_NODES) for own in uses.values() for use in own):
        return None  # one call covers a whole window, or may
    if any(own and longest_chain(order, own) > 1 for own in uses.values()):
        return None  # another state carries the gradient back, or the cut is at the borders of windows
    search = CutSearch(Places(source), (), [cut])
    made = yield from ListResults()
    for node, own in reversed(uses.items()):
        for site, times in Counter(use.site for use in own).items():
            assert site is not None and node.leaf is not None
            time_steps = times if times >= _SHORTEST else _with_the_unused(times, made.get(site, []), graph, site, cut)
            if _SHORTEST <= time_steps <= len(cut.borders) + 1 and search.between_uses(node.leaf, site):
                if _is_supervised(graph, cut, users, time_steps) or _remembers_segments(graph, site, users):
                    return None
                if not carries_a_state(source, site, cut) or (times < _SHORTEST and only_repeats(source, cut)):
                    return None
                return ShortLoop(site, time_steps, [node.leaf for node in weights if node.leaf])
    return None


def _with_the_unused(times: int, made: list[int], graph: Graph, site: Site, cut: Cut) -> int:
    """The loss may use only the last time step. Then the others are not in its graph, but lie between the cuts."""
    rounds = {bisect_right(cut.borders, sequence) for sequence in made}
    in_graph = {bisect_right(cut.borders, node.sequence) for node in graph.nodes if node.site is site}
    return round(times * len(rounds) / len(in_graph))


def _is_supervised(graph: Graph, cut: Cut, users: dict[Node, list[Node]], time_steps: int) -> bool:
    """Whether the state is an estimate that the loss judges at each stage, with no weight in between."""
    weighted = {
        use for node in graph.nodes if node.leaf and node.leaf.is_weight for use in graphs.consumers(node, users)
    }
    judged, pending = set(graph.roots), list(graph.roots)
    while pending:
        node = pending.pop()
        fresh = [child for child in node.inputs if child and child not in judged and node not in weighted]
        judged.update(fresh)
        pending += fresh
    counts = Counter((node.site, node.kind) for node in judged)
    return any(counts[made] >= time_steps - 1 for made in cut.made_by)


def _remembers_segments(graph: Graph, used: Site, users: dict[Node, list[Node]]) -> bool:
    """With attention, and no recurrent layer, each round may be a whole window whose memory is detached."""
    if used.library is not None and used.library.file.endswith("rnn.py"):
        return False
    weighing = (node for node in graph.nodes if stem_of(node.kind) in ("Softmax", "SafeSoftmax"))
    products = (user for node in weighing for user in graphs.consumers(node, users))
    return any(node.kind.startswith("ScaledDotProduct") for node in graph.nodes) or any(
        stem_of(node.kind) in ("Bmm", "Mm") for node in products
    )
