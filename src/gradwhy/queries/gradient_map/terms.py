"""Name the terms of a loss, and choose how finely to show them.

A sum inside the loss is split too if it has no name, if it is a running total, or if all its parts have names. So
`penalty = a.norm() + b.norm()` stays one term, and `penalty = l1 + l2` becomes two.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

from gradwhy.operations import nodes_of
from gradwhy.queries import graphs
from gradwhy.queries.cuts import Cuts
from gradwhy.queries.gradient_map import names
from gradwhy.queries.gradient_map.constants import ConstantTerm, constants_in
from gradwhy.queries.gradient_map.names import Name, stack_of
from gradwhy.queries.terms import REDUCTIONS, SCALES, Summand, Sums
from gradwhy.source.resolver import stores_at
from gradwhy.source.stacks import divergence
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.measurements import Edge, LossDetails
from gradwhy.trace.places import Frame, Stack

_ARITHMETIC = nodes_of(["mul", "div", "neg"])


_STACK = nodes_of(["stack"])
_DEEPEST = 8  # named sums inside one another
_MOST_APART = 8  # results of one line that are shown one by one


class FoundTerm(NamedTuple):
    name: str
    frame: Frame
    edges: frozenset[Edge]
    leaves: frozenset[Leaf]
    stack: Stack  # of its last operation
    bits: int  # its summands, among those of `Split.reach`
    value: float | None = None


class Split(NamedTuple):
    terms: list[FoundTerm]
    constants: list[ConstantTerm]
    reach: dict[Node, int]  # for each node, a bit for each summand that is computed from it


class _Summand(NamedTuple):
    edge: Edge
    chain: list[Node]  # from the summand down through constant weights and reductions
    used: Stack
    name: Name | None
    named: Node  # the node of the chain that has the name
    reduced: bool  # the end of the chain has several values

    @property
    def group(self) -> object:
        return self.name and self.name.text, stack_of(self.named)


def split(graph: Graph, details: LossDetails, source: Workspace) -> Split:
    return _Splitter(graph, details, source).split()


class _Splitter:
    def __init__(self, graph: Graph, details: LossDetails, source: Workspace) -> None:
        self._graph, self._details, self._source = graph, details, source
        self._sums = Sums(graph.roots, graph.nodes)
        self._cuts = Cuts(source, graph.trace) if graph.trace else None

    def split(self) -> Split:
        summands: list[_Summand] = []
        constants: list[ConstantTerm] = []
        for whole in map(self._named, self._sums.wholes):
            parts, more = self._parts(whole, _DEEPEST) or ([whole], [])
            summands += parts
            constants += more
        reach = graphs.spread(self._graph.nodes, [summand.chain[0] for summand in summands])
        leaves: dict[int, set[Leaf]] = {}
        for node in self._graph.nodes:
            if node.leaf is not None:
                leaves.setdefault(reach.get(node, 0), set()).add(node.leaf)
        groups: dict[object, list[int]] = {}
        for at, summand in enumerate(summands):
            groups.setdefault(summand.group, []).append(at)
        terms = [term for group in groups.values() for term in self._terms(group, summands, leaves)]
        return Split(terms, list(dict.fromkeys(constants)), reach)

    def _named(self, summand: Summand) -> _Summand:
        edge, chain = summand
        parent = edge[0]
        used = stack_of(parent) if parent else self._graph.backward.site.stack
        edges = [edge, *((node, node.inputs.index(child)) for node, child in pairwise(chain))]
        reductions = (node for node in chain[:-1] if node.kind.startswith(REDUCTIONS))
        reduced = (parent is None and not self._graph.scalar) or any(map(self._details.reduces, reductions))
        mentions, fallback, user = self._details.mentions(parent), None, used
        for node, link in zip(chain, edges, strict=True):
            result = self._details.result_at(link)
            name = names.mentioned([mention for mention in mentions if mention.result == result])
            is_handed_in = divergence(stack_of(node), used) < len(used) - 1
            if name is None or name.of_container or (name.is_local and (is_handed_in or self._is_total(name, used))):
                own = names.assigned(self._source, stack_of(node), user, _looks_inside(edge, used))
                name = own if own and not (name and own.of_container) else name
            # In `loss = fit.clone(); loss += penalty` the first term is `fit`.
            is_only_a_start = parent and node.kind.startswith(SCALES) and self._is_total(name, used)
            if name is not None and not name.of_container and not is_only_a_start:
                return _Summand(edge, chain, used, name, node, reduced)
            fallback, user = fallback or ((name, node) if name else None), stack_of(node)
        unweighted = next((node for node in chain if not node.kind.startswith(_ARITHMETIC)), chain[-1])
        name, node = fallback or (None, unweighted)
        return _Summand(edge, chain, used, name, node, reduced)

    def _gather_of(self, summand: _Summand) -> Node | None:
        last = summand.chain[-1]
        return last if last.site is not None and self._sums.parts_of(summand.chain) else None

    def _parts(self, whole: _Summand, depth: int) -> tuple[list[_Summand], list[ConstantTerm]] | None:
        """What a summand is a sum of; None if it is better left whole."""
        gather = self._gather_of(whole)
        if gather is None or not depth:
            return None
        elementwise = whole.reduced and not gather.kind.startswith(_STACK)
        is_a_term = whole.edge[0] is not None and whole.name is not None and not self._is_total(whole.name, whole.used)
        if elementwise and (is_a_term or not self._is_reduced_in_place(whole, gather)):
            return None
        parts: list[_Summand] = []
        constants: list[ConstantTerm] = []
        sums, pending = [gather], self._operands(whole)
        while pending:
            part = pending.pop()
            inner = self._gather_of(part)
            if inner is not None and self._continues(part, inner):
                sums.append(inner)
                pending += self._operands(part)
            else:
                split = self._parts(part, depth - 1)
                parts += split[0] if split else [part]
                constants += split[1] if split else []
        several = len({part.group for part in parts}) > 1
        if self._cuts and (several or not elementwise):
            constants += constants_in(self._cuts, sums, self._details)
        all_named = all(part.name for part in parts)
        if elementwise:
            return (parts, constants) if several and all_named else None
        if whole.edge[0] is None:
            return (parts, constants) if several or constants or all_named else None
        return (parts, constants) if all_named and (several or constants) else None

    def _operands(self, summand: _Summand) -> list[_Summand]:
        """Last first."""
        return list(map(self._named, reversed(self._sums.parts_of(summand.chain))))

    def _continues(self, part: _Summand, inner: Node) -> bool:
        """Whether a sum is only more of the one that it stands in."""
        if part.reduced and not inner.kind.startswith(_STACK):
            return False
        return _same_call(stack_of(inner), part.used) if part.name is None else self._is_total(part.name, part.used)

    def _is_total(self, name: Name | None, used: Stack) -> bool:
        """Whether a summand is the variable to which the sum is assigned."""
        stores = stores_at(self._source, used[-1]) if used else []
        return name is not None and any(names.name_of(store).text == name.text for store in stores)

    def _is_reduced_in_place(self, whole: _Summand, gather: Node) -> bool:
        """Whether the function that adds the values up is also the one that added them pairwise, and not a model."""
        reduction = next((node for node in whole.chain if node.kind.startswith(REDUCTIONS)), None)
        return reduction is not None and _same_call(stack_of(gather), stack_of(reduction))

    def _terms(self, group: list[int], summands: list[_Summand], leaves: dict[int, set[Leaf]]) -> Iterable[FoundTerm]:
        """The results of one line are one term, unless they are few and train different parts of a shared whole."""

        def leaves_of(members: Sequence[int]) -> frozenset[Leaf]:
            bits = sum(1 << at for at in members)
            return frozenset().union(*(found for mask, found in leaves.items() if mask & bits))

        each = [leaves_of([at]) for at in group] if len(group) <= _MOST_APART else []
        apart = any(one != other and one & other for one, other in combinations(each, 2))
        for number, members in enumerate([[at] for at in group] if apart else [group]):
            first = summands[members[0]]
            name = self._text_of(first)
            frame = names.line_of_term(
                self._source, name, stack_of(first.named), first.used, _looks_inside(first.edge, first.used)
            )
            if apart:
                position = first.name.position if first.name else None
                name += f"[{number if position is None else position}]"
            yield FoundTerm(
                name,
                frame or next(reversed(first.used), self._graph.backward.site.frame),
                frozenset(summands[at].edge for at in members),
                leaves_of(members),
                stack_of(first.named),
                sum(1 << at for at in members),
                _total([summands[at].named for at in members]),
            )

    def _text_of(self, summand: _Summand) -> str:
        if summand.name is not None:
            return summand.name.text
        if summand.edge[0] is None and len(self._graph.roots) == 1:
            return "loss"
        return names.spelled(self._source, summand.named, summand.used)


def _total(nodes: list[Node]) -> float | None:
    means = [node.call.mean for node in nodes if node.call and node.call.mean is not None]
    return sum(means) if len(means) == len(nodes) else None


def _looks_inside(edge: Edge, used: Stack) -> bool:
    """Whether `f(x)` is better named from within `f`: as a whole loss, or where no columns tell how it is written."""
    return edge[0] is None or (bool(used) and used[-1].span is None)


def _same_call(one: Stack, other: Stack) -> bool:
    """Whether two places lie in one call of a function. A comprehension belongs to the function around it."""
    first, second = (
        [frame for frame in stack if not frame.function.endswith(("comp>", "expr>"))] for stack in (one, other)
    )
    return bool(first) and len(first) == len(second) and first[:-1] == second[:-1]
