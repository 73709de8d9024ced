"""What an old tensor does in a symbolic loss. The choice among repairs depends on it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gradwhy.model.evidence import Role
from gradwhy.queries import roles
from gradwhy.symbolic.gradients import GradientUse
from gradwhy.symbolic.graph import LeafOp, Op, PassAction, ancestry, leaves_of
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Leaf

_KINDS = {"log_prob": "Log", "logsigmoid": "LogSigmoid", "__getitem__": "Index", "reshape": "View", "to": "ToCopy"}


def trained_by(now: PassAction, uses: Sequence[GradientUse]) -> set[LeafOp]:
    """Those of its leaves that a pass is run for. Its update may be yet to come, so this is the likeliest answer."""
    leaves = leaves_of(now.ops)
    rivals = {optimizer for leaf in leaves for optimizer in leaf.optimizers}
    if not rivals:
        return set(leaves)
    own = {use.update.optimizer for use in uses if use.last_pass and use.last_pass.at == now.at} & rivals
    if now.cleared_by in rivals and len(rivals) > 1 and any(use.last_pass for use in uses):
        own = own if now.cleared_by in own else {now.cleared_by}
    if not own:
        began = now.rounds[-1].began if now.rounds else 0
        own = set(rivals - {use.update.optimizer for use in uses if use.update.time > began} or rivals)
    return {leaf for leaf in leaves if not own.isdisjoint(leaf.optimizers)}


def role_of(old: Collection[Op], root: Op, trained: set[LeafOp]) -> Role:
    """By the query of a run, on the graph that autograd would build."""
    nodes = {op: Node(_kind_of(op), op.time, saves=op.saves) for op in ancestry(root, *old)}
    for op, node in nodes.items():
        node.inputs = [nodes[source] for source in op.inputs]
        node.leaf = Leaf((), op.is_parameter) if isinstance(op, LeafOp) else None
    leaves = {leaf for op in trained if op in nodes and (leaf := nodes[op].leaf)}
    return roles.role_of([nodes[op] for op in old], [nodes[root]], leaves)


def _kind_of(op: Op) -> str:
    return (_KINDS.get(op.name) or op.name.title().replace("_", "")) + "Backward0"
