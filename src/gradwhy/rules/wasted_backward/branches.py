"""Find the branch of a graph that serves only parameters which the pass does not train."""

from __future__ import annotations

from gradwhy.model.evidence import AllowedChanges, Evidence, Occurrence
from gradwhy.queries import graphs
from gradwhy.queries.parameters import ParameterNames, names_of, network_of
from gradwhy.queries.reuse import occurrence_of
from gradwhy.source.stacks import divergence, outside_models
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Frame, Stack


class Wasted(Evidence):
    parameters: ParameterNames
    made: Occurrence
    used: Occurrence | None  # where it enters the loss
    backward: Occurrence
    nodes: int
    all_nodes: int
    count: int
    is_inline: bool  # the line that computes it also computes something that is trained
    cleared: Occurrence | None = None
    sign_of_intent: str = ""  # for gradients that are never cleared

    @property
    def serves_another_loss(self) -> bool:
        return self.cleared is not None

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(keeps_learning=True)


def off_the_way(graph: Graph, trained: set[Leaf], idle: set[Leaf]) -> tuple[set[Leaf], list[Node]]:
    """The idle networks that the pass does not cross on its way to a trained leaf, and the nodes that serve them."""
    users = graphs.users_of(graph.nodes)
    useful = graphs.above([node for node in graph.nodes if node.leaf in trained], users)
    crossed = {network_of(leaf) for leaf in trained}
    for node in graph.nodes:
        if node.leaf is not None and node.leaf in idle and any(u in useful for u in graphs.consumers(node, users)):
            crossed.add(network_of(node.leaf))
    wasted = {leaf for leaf in idle if network_of(leaf) not in crossed and not leaf.may_be_a_number}
    serving = graphs.above([node for node in graph.nodes if node.leaf in wasted], users)
    return wasted, [node for node in graph.nodes if node in serving and node not in useful]


def is_mixed_in(leaf: Leaf, trained: set[Leaf]) -> bool:
    """Whether it is a bare parameter of a module whose layers are trained, as the weights of an architecture are."""
    owner = (leaf.name or "").rpartition(".")[0]
    return leaf.in_module and any((other.name or "").startswith(f"{owner}.") for other in trained)


def wasted_branch(graph: Graph, wasted: set[Leaf], branch: list[Node], count: int) -> Wasted | None:
    """The evidence for a branch; None if it saves nothing, or none of its lines is known."""
    inside = set(branch)
    users = graphs.users_of(graph.nodes)
    weighted = {user for node in branch if node.leaf for user in graphs.consumers(node, users)}
    last = next((node.site for node in branch if node in weighted and node.site and node.site.stack), None)
    entry = next(
        (user.site for node in branch for user in users.get(node, ()) if user not in inside and user.site), None
    )
    if last is None or not any(node.saves for node in branch):
        return None
    useful = {frame for node in graph.nodes if node not in inside and node.site for frame in node.site.stack}
    made, used, is_inline = blamed_call(last.stack, entry.stack if entry else None, useful)
    return Wasted(
        names_of(wasted), made, used, occurrence_of(graph.backward), len(branch), graph.size, count, is_inline
    )


def blamed_call(last: Stack, entry: Stack | None, useful: set[Frame]) -> tuple[Occurrence, Occurrence | None, bool]:
    """Where a branch is made, where it enters the loss, and whether that line also computes something useful."""
    depth = divergence(last, entry) if entry else 0
    calls = last[: last.index(outside_models(last, depth)) + 1]
    # A helper's line may run the trained network too. Then its call is to blame.
    own = next((frame for frame in reversed(calls[depth:]) if frame not in useful), calls[-1])
    used = Occurrence(outside_models(entry, depth), entry) if entry else None
    return Occurrence(own, last), used, any(frame[:2] == own[:2] for frame in useful)
