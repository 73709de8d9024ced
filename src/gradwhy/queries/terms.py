"""Split a loss into its summands, as finely as its graph allows and whatever has a name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from gradwhy.operations import VALUE_KEEPING_NODES, Gives, Trait, giving, having, nodes_of
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Flow, Node
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.measurements import Edge

SCALES = (*nodes_of(having(Trait.LINEAR) | {"rsub"}), *VALUE_KEEPING_NODES)
REDUCTIONS = nodes_of(having(Trait.REDUCES))
GATHERS = nodes_of((giving(Gives.SUM) | giving(Gives.JOINED)) - {"rsub"})
_JOINS = nodes_of(giving(Gives.JOINED))
_DIVISION = nodes_of(["div"])
_MOST_PLACES = 32  # beyond them a loss counts as one term


class Summand(NamedTuple):
    edge: Edge
    chain: list[Node]  # from the summand down through constant weights and reductions


def only_operand(node: Node) -> int | None:
    """The position of the one input of which a node is a constant multiple, or the sum."""
    positions = [at for at, child in enumerate(node.inputs) if child is not None]
    if len(positions) != 1 or not node.kind.startswith(SCALES + REDUCTIONS):
        return None
    return None if node.kind.startswith(_DIVISION) and positions[0] else positions[0]


def linear_part(graph: Graph) -> set[Node]:
    """The nodes that the loss is a weighted sum of, with the sums between. It ends where a batch is reduced."""
    found, pending = set(graph.roots), list(graph.roots)
    while pending:
        node = pending.pop()
        children = [child for child in node.inputs if child is not None]
        goes_on = only_operand(node) is not None
        if goes_on and node.kind.startswith(REDUCTIONS):
            goes_on = children[0].kind.startswith(_JOINS)
        if goes_on or node.kind.startswith(GATHERS):
            pending += [child for child in children if child not in found]
            found.update(children)
    return found


def sums_of_numbers(graph: Graph) -> list[Node]:
    """The nodes that add the terms of a loss, newest first."""
    nodes = linear_part(graph) if graph.scalar else ()
    return [node for node in graph.nodes if node in nodes and node.kind.startswith(GATHERS)]


def _summand(edge: Edge, top: Node) -> Summand:
    chain = [top]
    while (position := only_operand(chain[-1])) is not None and (inner := chain[-1].inputs[position]):
        chain.append(inner)
    return Summand(edge, chain)


class Sums:
    """The one way in which a loss comes apart. `map` stops at the sums that have a name, and the rest at none."""

    def __init__(self, roots: Sequence[Node], nodes: Collection[Node]) -> None:
        self._running, self._uses = set(nodes), Counter([*roots, *(child for node in nodes for child in node.inputs)])
        self.wholes = [_summand((None, at), root) for at, root in enumerate(roots) if root in self._running]

    def parts_of(self, chain: Sequence[Node]) -> list[Summand]:
        """None unless a summand is a sum. One that is used elsewhere too cannot be split for this use alone."""
        last = chain[-1]
        if not last.kind.startswith(GATHERS) or any(self._uses[node] != 1 for node in chain):
            return []
        return [_summand((last, at), part) for at, part in enumerate(last.inputs) if part and part in self._running]


def by_place(roots: Sequence[Node], nodes: Collection[Node]) -> list[list[Summand]]:
    """The summands, with those of one place together. Each path from the loss to a leaf takes exactly one's edge."""
    sums = Sums(roots, nodes)
    places: dict[object, list[Summand]] = {}
    pending = list(sums.wholes)
    for summand in pending:
        last = summand.chain[-1]
        if parts := sums.parts_of(summand.chain):
            pending += parts
        else:
            is_one_call = last.site is not None and last.site.library is not None  # such as the two halves of `kl_div`
            places.setdefault((last.site and last.site.stack, is_one_call or last.kind), []).append(summand)
    return list(places.values()) if len(places) <= _MOST_PLACES else [sums.wholes]


def stopped(graph: Graph, flow: Flow) -> Iterator[set[Node]]:
    """For each term whose gradient gets to no leaf, the nodes at which it ends."""
    for place in by_place(graph.roots, graph.nodes) if flow.stops else ():
        pending = [summand.chain[0] for summand in place]
        seen, stopping = set(pending), set()
        while pending and pending[-1] in flow.fed and not (pending[-1].leaf or pending[-1].runs_a_pass):
            node = pending.pop()
            for at, child in enumerate(node.inputs):
                if child is not None and not flow.passes(node, at):
                    stopping.add(node)
                elif child is not None and child not in seen:
                    seen.add(child)
                    pending.append(child)
        if stopping and not pending:
            yield stopping


def count_paths(
    starts: Sequence[Node], order: Sequence[Node], is_open: Callable[[Node, int, Node], bool]
) -> dict[Leaf, float]:
    """How many paths lead to each leaf, along the open edges. `order` is as `graphs.in_order` gives it."""
    counts: dict[Node, float] = {start: float(times) for start, times in Counter(starts).items()}
    for node in order:
        for at, child in enumerate(node.inputs) if node in counts else ():
            if child is not None and is_open(node, at, child):
                counts[child] = counts.get(child, 0.0) + counts[node]
    return {node.leaf: counts[node] for node in order if node.leaf and node in counts}
