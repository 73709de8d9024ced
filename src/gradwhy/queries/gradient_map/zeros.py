"""Find the operation after which a gradient is zero, or gone."""

from __future__ import annotations

from typing import Literal, NamedTuple

from gradwhy.model.gradient_map import Cause
from gradwhy.operations import BOUNDED_NODES, FLAT_NODES, PRODUCT_NODES, SATURATING_NODES
from gradwhy.queries import graphs, noise
from gradwhy.queries.gradient_map.places import Places
from gradwhy.queries.operations import function_of
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Flow, Node
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.measurements import Measured
from gradwhy.trace.places import Site


class Ending(NamedTuple):
    """Where a gradient ends. It keeps no node, which would keep the whole copy of its graph."""

    how: Literal["zero", "absent", "cancelled", "noise"]
    kind: str
    operation: str
    site: Site | None
    saved_zeros: bool = False


def endings_of(event: Measured, flow: Flow) -> dict[Leaf, Ending]:
    """For each leaf that got nothing, the nearest node above it that still had a gradient."""
    found: dict[Leaf, Ending] = {}
    above = _follow(event, flow, list(event.graph.nodes), None, None, found)
    for outer, nodes in event.nested.items():
        _follow(event, flow, list(nodes), outer.site, None if outer in flow.fed else above.get(outer), found)
    return found


def noisy_in(graph: Graph) -> dict[Leaf, Ending]:
    """The weights that may get mere noise, with the operation that is in their way."""
    endings = {
        node: Ending("noise", node.kind, function_of(node.kind), node.site) for node in noise.self_normalisers(graph)
    }
    return {leaf: ending for node, ending in endings.items() for leaf in noise.behind(node, graph)}


def _follow(
    event: Measured, flow: Flow, nodes: list[Node], site: Site | None, first: Ending | None, found: dict[Leaf, Ending]
) -> dict[Node, Ending]:
    endings: dict[Node, Ending] = {}
    for node in graphs.in_order(nodes):
        ending, stop = endings.get(node, first), flow.stops.get(node)
        if node.leaf is not None and ending is not None and event.norms.get(node.leaf, 0) == 0:
            found[node.leaf] = ending
        for at, child in enumerate(node.inputs):
            if child is None or child in flow.fed or (child in endings and endings[child].how == "cancelled"):
                continue
            if node in flow.fed:
                how: Literal["zero", "absent", "cancelled"] = "cancelled"
                if stop is not None and at in stop.zero | stop.absent:
                    how = "zero" if at in stop.zero else "absent"
                endings[child] = Ending(
                    how, node.kind, function_of(node.kind), node.site or site, bool(stop and stop.saved_zeros)
                )
            elif ending is not None and (child not in endings or ending.how != "absent"):
                endings[child] = ending
    return endings


def cause_of(ending: Ending | None, backward: Site, places: Places) -> Cause:
    """The words after "zero gradient:", or for one that is absent after "no gradient:"."""
    if ending is None:
        return places.cause(backward.frame, "the backward pass on {line} gives it only zeros")
    if ending.site is None or not ending.site.stack:
        frame, what = backward.frame, f"`{ending.operation}` before the backward pass"
    else:
        frame, what = ending.site.frame, places.operation(ending.site, ending.operation)
    if ending.how == "cancelled":
        return Cause(frame, f"what comes back through {what} on {places.line(frame)} cancels out, or a hook clears it")
    return Cause(frame, f"{what} on {places.line(frame)} {_behaviour(ending)}")


def _behaviour(ending: Ending) -> str:
    kind = ending.kind
    if ending.how == "absent":
        return "returns none for it"
    if ending.how == "noise":
        return "normalises each value by itself, which leaves only rounding noise"
    if kind.startswith(FLAT_NODES):
        return "has no slope"
    if kind.startswith(PRODUCT_NODES) and ending.saved_zeros:
        return "multiplies it by zeros"
    if kind.startswith(BOUNDED_NODES):
        return "gives 0 for all its inputs" if ending.saved_zeros and "Relu" in kind else "is in its flat part"
    return "is saturated" if kind.startswith(SATURATING_NODES) else "passes only zeros back"
