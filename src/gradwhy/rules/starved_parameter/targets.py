"""Tell whether a cut makes a loss's target, and so is meant."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from gradwhy.operations import Gives, giving, nodes_of
from gradwhy.queries.cuts import BlamedCut, suspects_behind
from gradwhy.source.resolver import origin_at
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Node
from gradwhy.trace.places import Site

_DIFFERENCE = nodes_of(["sub"])


def is_a_stop_gradient(source: Workspace, cut: BlamedCut) -> bool:
    """Whether the only purpose of a cut can be to stop gradients, unlike `item()` or a detour through NumPy."""
    node = source.file(cut.frame.file).node_at(cut.frame)
    return cut.kind == "no_grad" or (node is not None and last_name(node) in ("detach", "detach_", "data"))


def makes_a_target(source: Workspace, cut: BlamedCut, losses: Iterable[Graph]) -> bool:
    """Whether the value behind a cut is what a loss compares a trained result with."""
    nodes = {node.site: node for graph in losses for node in graph.nodes if node.site and node.site.stack}
    for site, node in nodes.items():
        for trained, constant in _compared(source, site, node):
            behind = [suspects_behind(origin_at(source, site.stack, side), ()) for side in (trained, constant)]
            if [any(suspect.frame == cut.frame for suspect in suspects) for suspects in behind] == [False, True]:
                return True
    return False


def _compared(source: Workspace, site: Site, node: Node) -> Iterator[tuple[ast.expr, ast.expr]]:
    """The trained and the constant side of each comparison at a site."""
    file = source.file(site.frame.file)
    for expression in file.expressions_at(site.frame):
        if isinstance(expression, ast.BinOp) and isinstance(expression.op, ast.Sub):
            if node.kind.startswith(_DIFFERENCE) and node.inputs.count(None) == 1:
                sides = expression.left, expression.right
                yield sides if node.inputs[1] is None else sides[::-1]
        elif isinstance(expression, ast.Call) and len(expression.args) > 1:
            function = site.library.function if site.library else last_name(expression)
            if function in giving(Gives.LOSS) | {"cosine_similarity"}:
                yield expression.args[0], expression.args[1]
