"""Questions about a recorded graph. None of them recurses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from gradwhy.operations import Gives, giving, nodes_of
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Leaf

_SUMS = nodes_of(giving(Gives.SUM))
_GATHERS = nodes_of(giving(Gives.JOINED))


def below(starts: Iterable[Node], avoiding: Collection[Node] = ()) -> set[Node]:
    """These nodes, and all that they were computed from."""
    seen = set(starts)
    pending = list(seen)
    while pending:
        for child in pending.pop().inputs:
            if child is not None and child not in seen and child not in avoiding:
                seen.add(child)
                pending.append(child)
    return seen


def users_of(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        for child in node.inputs:
            if child is not None:
                users.setdefault(child, []).append(node)
    return users


def in_order(nodes: Collection[Node]) -> list[Node]:
    """The nodes, each after all of them that use it. Their numbers give no such order across threads."""
    members = set(nodes)
    waiting = Counter(child for node in nodes for child in node.inputs if child in members)
    order = [node for node in nodes if not waiting[node]]
    for node in order:
        for child in node.inputs:
            if child is not None and child in members:
                waiting[child] -= 1
                if not waiting[child]:
                    order.append(child)
    return order


def spread(nodes: Collection[Node], starts: Sequence[Node]) -> dict[Node, int]:
    """For each node, a number with a bit for each of `starts` that is, or was computed from, that node."""
    bits = dict.fromkeys((*nodes, *starts), 0)
    for at, start in enumerate(starts):
        bits[start] |= 1 << at
    for node in in_order(nodes):
        for child in node.inputs:
            if child is not None and child in bits:
                bits[child] |= bits[node]
    return bits


def above(starts: Iterable[Node], users: dict[Node, list[Node]]) -> dict[Node, Node]:
    """All that was computed from these nodes, each with the first start that it leads to."""
    origin: dict[Node, Node] = {}
    for start in starts:
        pending = [start]
        while pending:
            node = pending.pop()
            if node not in origin:
                origin[node] = start
                pending += users.get(node, ())
    return origin


def consumers(leaf: Node, users: dict[Node, list[Node]]) -> list[Node]:
    """The operations that compute with a parameter, looking through views such as `weight.t()`."""
    found = users.get(leaf, [])
    while found and all(len(user.inputs) == 1 and not user.saves for user in found):
        found = [outer for user in found for outer in users.get(user, ())]
    return found


def leaves_below(starts: Iterable[Node]) -> set[Leaf]:
    return {node.leaf for node in below(starts) if node.leaf}


def is_sum(node: Node) -> bool:
    return node.kind.startswith(_SUMS)


def adds_up(node: Node) -> bool:
    return node.kind.startswith(_SUMS + _GATHERS)


def is_recalled(*nodes: Node | None) -> bool:
    """Whether the line of any of these comes from another step."""
    return any(node is not None and node.recalled for node in nodes)
