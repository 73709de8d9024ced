"""Tell a loss that leaks into another optimizer's update from one that is meant to train both."""

from __future__ import annotations

from typing import NamedTuple

from gradwhy.operations import Trait, having, nodes_of
from gradwhy.queries import calls, graphs
from gradwhy.queries.gradient_fates import Outcome, Use
from gradwhy.trace.leaves import Leaf, Update

_ON_THE_WAY = (*nodes_of(having(Trait.LINEAR) | having(Trait.REDUCES)), "Minimum")
_LAYERS = ("Addmm", "Mm", "Convolution")


class Leak(NamedTuple):
    other: Outcome  # of another optimizer's loss
    own: Outcome


def leak_into(use: Use) -> Leak | None:
    """Another optimizer's loss, and this optimizer's own, in the same gradients."""
    mine = use.update.optimizer
    distinct = list({outcome.backward.site: outcome for outcome in use.sources}.values())
    for own in distinct if mine and len(distinct) > 1 else ():
        for other in distinct if own.optimizers == {mine} and not own.changed else ():
            theirs = {leaf: update for leaf, update in other.used.items() if update.optimizer not in (mine, None)}
            if not theirs or other.changed or use.sources[own].isdisjoint(use.sources[other]):
                continue
            apart = own.graph.leaves.isdisjoint(theirs)
            if apart and _feeds(other, own, set(theirs)):
                continue
            finished = min(update.tick for update in theirs.values()) < own.backward.tick
            finished |= apart and (_has_its_own_optimizer(other, own, theirs) or _is_a_critic(other, own))
            if finished or (apart and _is_adversary(other, own, set(theirs))):
                return Leak(other, own)
    return None


def _feeds(other: Outcome, own: Outcome, theirs: set[Leaf]) -> bool:
    """Whether this network computes the other's input. An encoder learns from its decoder's loss as from its own."""
    users = graphs.users_of(other.graph.nodes)
    downstream = graphs.above([node for node in other.graph.nodes if node.leaf in own.used], users)
    weights = (node for node in other.graph.nodes if node.leaf in theirs)
    return any(user in downstream for node in weights for user in graphs.consumers(node, users))


def _has_its_own_optimizer(other: Outcome, own: Outcome, theirs: dict[Leaf, Update]) -> bool:
    """Whether each pass comes right after a `zero_grad()` of its own. That says whose loss it is."""
    cleared = other.backward.cleared_by
    return own.optimizers == {own.backward.cleared_by} and any(cleared is one.optimizer for one in theirs.values())


def _is_a_critic(other: Outcome, own: Outcome) -> bool:
    """Whether the other loss is this network's own output, held against no target. It would just drift."""
    users = graphs.users_of(other.graph.nodes)
    layers = {user for node in other.graph.nodes if node.leaf in own.used for user in graphs.consumers(node, users)}
    node = next(iter(other.graph.roots), None)
    while node is not None and node not in layers and node.kind.startswith(_ON_THE_WAY):
        operands = [child for child in node.inputs if child]
        node = operands[0] if len(operands) == 1 or node.kind.startswith("Minimum") else None
    return node is not None and node in layers and node.kind.startswith(_LAYERS)


def _is_adversary(other: Outcome, own: Outcome, theirs: set[Leaf]) -> bool:
    """Whether the own loss was detached on purpose from the other network, whose loss runs through this one."""
    inputs, leaves = {node.site for node in other.graph.nodes}, calls.Leaves()
    losses = own.graph.trace.losses if own.graph.trace else ()
    cut = (
        value.inputs[0] for value in calls.behind(losses, lambda one: not calls.is_cut(one)) if calls.is_detach(value)
    )
    return any(value.call is not None and value.call.site in inputs and leaves.of([value]) <= theirs for value in cut)
