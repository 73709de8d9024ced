"""Tell whether a detach that ran many times in one forward pass keeps every time step from the one before."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from gradwhy.operations import SEQUENCE_NODES
from gradwhy.operations.slopes import stem_of
from gradwhy.queries import calls, graphs
from gradwhy.queries.gradient_map.recurrences import longest_chain
from gradwhy.queries.recurrences import RepeatedCut
from gradwhy.trace.calls import Value
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site

_SHORTEST = 3  # a network that is called twice, as a discriminator is, is no recurrence
_ARITHMETIC = ("add", "sub", "mul", "div")
_DRAWS = ("randn", "randn_like", "rand", "rand_like", "normal", "normal_", "uniform_")
_MOST_FOLLOWED = 64  # parameters; each takes a walk of the graph


class ShortLoop(NamedTuple):
    used: Site  # where the detached state goes into the next time step
    time_steps: int
    leaves: list[Leaf]


def cut_short(graph: Graph, cut: RepeatedCut) -> ShortLoop | None:
    users = graphs.users_of(graph.nodes)
    weights = [node for node in graph.nodes if node.leaf in cut.leaves and node.leaf and node.leaf.is_weight]
    uses = {node: {use for use in graphs.consumers(node, users) if use.site} for node in weights[-_MOST_FOLLOWED:]}
    order = graphs.in_order(graph.nodes)[::-1]
    if any(use.length != 1 and use.kind.startswith(SEQUENCE_NODES) for own in uses.values() for use in own):
        return None  # one call covers a whole window, or may
    if any(own and longest_chain(order, own) > 1 for own in uses.values()) or _has_an_attached_state(cut):
        return None  # another state carries the gradient back, or the cut is at the borders of windows
    assert graph.trace is not None
    made = {
        value.call
        for value in calls.behind(graph.trace.losses)
        if value.call and value.call.tick >= graph.backward.tick - 1
    }
    for own in reversed(uses.values()):
        for site, times in Counter(use.site for use in own).items():
            ran = [use.call for use in own if use.site is site and use.call]
            if site is None or not ran:
                continue
            # The loss may use only the last time step. Then the others are not in its graph, but lie between the cuts.
            rounds = cut.rounds_of(call for call in made if call.site is site)
            time_steps = times if times >= _SHORTEST else round(times * len(rounds) / len(cut.rounds_of(ran)))
            if _SHORTEST <= time_steps <= len(cut.values) + 1 and cut.feeds(max(ran, key=lambda call: call.number)):
                if _is_supervised(graph, cut, users, time_steps) or _remembers_segments(graph, site, users):
                    return None
                if _is_drawn(cut) or (times < _SHORTEST and _only_repeats(cut)):
                    return None
                return ShortLoop(site, time_steps, [node.leaf for node in weights if node.leaf])
    return None


def _has_an_attached_state(cut: RepeatedCut) -> bool:
    """Whether the graph that is cut reaches back over several rounds, as a spiking neuron's voltage does."""
    made = (value.call for value in calls.in_graph(cut.values[-1].inputs) if value.has_graph and value.call)
    return len(cut.rounds_of(made) - {0}) > 2


def _is_drawn(cut: RepeatedCut) -> bool:
    """Whether what is cut is a mean plus noise, as a policy's action is."""
    parts = calls.behind(cut.values[-1].inputs, lambda one: one.call is not None and one.call.name in _ARITHMETIC)
    return any(one.call is not None and one.call.name in _DRAWS and one.call.number > cut.borders[0] for one in parts)


def _only_repeats(cut: RepeatedCut) -> bool:
    """Whether the last two rounds take in the same data and nothing else, as a search for a fixed point does."""

    def data_of(state: Value) -> set[Value]:
        found = calls.behind(
            state.inputs, lambda one: one.has_graph and one.call is not None and one.call.number > cut.borders[0]
        )
        return {one for one in found if not calls.is_detach(one) and (not one.has_graph or _is_picked(one))}

    last = cut.values[-1]
    earlier = (one for one in reversed(cut.values) if one.inputs[0].call is not last.inputs[0].call)
    return data_of(last) <= data_of(next(earlier, last))


def _is_picked(value: Value) -> bool:
    return value.call is not None and value.call.name in ("__getitem__", "select", "unbind")


def _is_supervised(graph: Graph, cut: RepeatedCut, users: dict[Node, list[Node]], time_steps: int) -> bool:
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
    counts = Counter(call.site for call in {node.call for node in judged} if call)
    # The state, and those values of which it is a mere function:
    states = calls.behind(cut.values[-1].inputs, lambda one: one.has_graph and len(one.inputs) == 1)
    return any(one.call is not None and counts[one.call.site] >= time_steps - 1 for one in states)


def _remembers_segments(graph: Graph, used: Site, users: dict[Node, list[Node]]) -> bool:
    """With attention, and no recurrent layer, each round may be a whole window whose memory is detached."""
    if used.library is not None and used.library.file.endswith("rnn.py"):
        return False
    weighing = (node for node in graph.nodes if stem_of(node.kind) in ("Softmax", "SafeSoftmax"))
    products = (user for node in weighing for user in graphs.consumers(node, users))
    return any(node.kind.startswith("ScaledDotProduct") for node in graph.nodes) or any(
        stem_of(node.kind) in ("Bmm", "Mm") for node in products
    )
