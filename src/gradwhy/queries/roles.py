"""What a tensor does in a loss, by the structure of the graph. That is fair evidence of what the author meant."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gradwhy.model.evidence import Role
from gradwhy.operations import COMPARING_NODES, PICKING_NODES
from gradwhy.queries import graphs
from gradwhy.queries.terms import by_place
from gradwhy.queries.weighting import weighting_edges
from gradwhy.trace.events import Graph, History
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Leaf, Optimizer, Pass


def role_of(old: Collection[Node], roots: Sequence[Node], trained: set[Leaf]) -> Role:
    """The role of these tensors, in a loss that is there for the `trained` weights."""
    nodes, old = graphs.below(roots), set(old)
    behind, weighting = graphs.leaves_below(old) & trained, weighting_edges(nodes)
    terms = by_place(roots, nodes)
    is_only_path = any(_loses([summand.chain[0] for summand in group], old, trained) for group in terms)
    inside = graphs.below(summand.chain[-1] for group in terms for summand in group)  # `a - b` may be two terms
    is_advantage = bool(weighting) and _reached(roots, (), weighting).isdisjoint(old)
    return Role(bool(behind), is_only_path, is_advantage, bool(behind) and _is_compared(old, inside, behind))


def _loses(tops: list[Node], old: Collection[Node], trained: set[Leaf]) -> bool:
    return bool(graphs.leaves_below(tops) & trained - {node.leaf for node in _reached(tops, old)})


def _reached(starts: Iterable[Node], stops: Collection[Node], closed: Collection[tuple[Node, int]] = ()) -> set[Node]:
    pending = [node for node in starts if node not in stops]
    seen = set(pending)
    while pending:
        node = pending.pop()
        for at, child in enumerate(node.inputs):
            if child is not None and child not in seen and child not in stops and (node, at) not in closed:
                seen.add(child)
                pending.append(child)
    return seen


def _is_compared(old: Collection[Node], nodes: set[Node], behind: set[Leaf]) -> bool:
    users, pending, seen = graphs.users_of(nodes), list(old), set(old)
    for node in pending:
        for user in (user for user in users.get(node, ()) if user not in seen):
            seen.add(user)
            others = [child for child in user.inputs if child is not None and child is not node]
            if not others and (user.kind.startswith(PICKING_NODES) or not user.saves or len(user.inputs) > 1):
                pending.append(user)
            elif others and user.kind.startswith(COMPARING_NODES):
                return behind <= {other.leaf for other in _reached(others, old)}
    return False


def trained_by(now: Pass, leaves: Collection[Leaf], history: History) -> set[Leaf]:
    """Those of its leaves that a pass is run for. Its update may be yet to come, so this is the likeliest answer."""
    rivals = {optimizer for leaf in leaves for optimizer in leaf.optimizers}
    if not rivals:
        return {leaf for leaf in leaves if leaf.is_weight} or set(leaves)
    passes = [other for other in history.passes() if other.tick < now.tick]
    same = next((other for other in reversed(passes) if other.site is now.site), None)
    own = _updated_after(now, history) & rivals
    if not own and same is not None and same.cleared_by is now.cleared_by:
        own = _updated_after(same, history) & rivals
    if not own:
        done = {update.optimizer for update in history.updates() if update.step == now.step and update.tick < now.tick}
        own = set(rivals - done or rivals)
        is_cleared_for_it = now.cleared_by in own and not (passes and passes[-1].cleared_by is now.cleared_by and done)
        own = {now.cleared_by} if now.cleared_by and is_cleared_for_it and passes else own
    return {leaf for leaf in leaves if not own.isdisjoint(leaf.optimizers)}


def _updated_after(backward: Pass, history: History) -> set[Optimizer | None]:
    """The optimizers that stepped between a pass and the next."""
    end = next((other.tick for other in history.passes(after=backward.tick)), float("inf"))
    return {update.optimizer for update in history.updates(after=backward.tick) if update.tick < end}


def role_in_the_first(shared: Node, earlier: Pass, graph: Graph, history: History) -> Role:
    """The role of a shared tensor in the loss of an earlier pass, as far as variables still lead to that loss."""
    held = graphs.below([*graph.roots, *(holder.node for holder in graph.holders if holder.node)])
    root = next((node for node in held if node.leaf is None and node.sequence == earlier.root_sequence), shared)
    updated = _updated_after(earlier, history)
    leaves = graphs.leaves_below([root, shared])
    if any(updated):
        trained = {leaf for leaf in leaves if not updated.isdisjoint(leaf.optimizers)}
    elif earlier.cleared_by is not None and earlier.cleared_by is not graph.backward.cleared_by:
        trained = {leaf for leaf in leaves if earlier.cleared_by in leaf.optimizers}
    else:
        trained = leaves
    return role_of([shared], [root], trained)


class Recurrence(NamedTuple):
    is_seen: bool = False  # a newer tensor of the same place exists, so the rest is known
    feeds_itself: bool = False
    through_weights: bool = False  # as a network's state does, and a moving average does not


def recurrence_of(old: Collection[Node], graph: Graph) -> Recurrence:
    """Whether the tensor that this step hands on is computed from the one that it was handed."""
    sites, newest = {node.site for node in old if node.site}, max(node.sequence for node in old)
    everything = graphs.below([*graph.roots, *(holder.node for holder in graph.holders if holder.node)])
    successors = [node for node in everything if node.site in sites and node.sequence > newest]
    way = graphs.below(successors)
    users = graphs.users_of(way)
    between = graphs.above(way.intersection(old), users).keys() - set(old)
    weighted = {user for node in way if node.leaf for user in graphs.consumers(node, users)}
    return Recurrence(bool(successors), bool(between), not weighted.isdisjoint(between))
