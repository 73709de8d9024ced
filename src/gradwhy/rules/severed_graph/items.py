"""The terms without a graph in a dict or a list that is summed whole."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.source.files import span_of
from gradwhy.source.resolver import Origin, callees, origin_at, origins_behind, origins_of
from gradwhy.source.syntax import Comprehension, last_name, targets_of
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Node
from gradwhy.trace.places import Site

_MOST_EXPRESSIONS = 400
_GOING_OVER = ("values", "items", "list", "tuple", "dict")


def constant_items(source: Workspace, graph: Graph, site: Site, sums: list[Node]) -> Iterator[Origin]:
    """The items of what a site adds up whose last operation made no node. `sums` are its nodes that lack an operand."""
    file = source.file(site.frame.file)
    calls = (node for node in file.expressions_at(site.frame) if isinstance(node, ast.Call) and node.args)
    call = next((call for call in calls if last_name(call) in ("sum", "stack")), None)
    container = _container_of(call.args[0]) if call else _iterated_by_the_loop(source, site)
    if container is None:
        return
    items = [item for item in _items_of(origin_at(source, site.stack, container)) if not _is_taken_out(item)]
    # A total starts from a constant zero, so only a second one shows that a later item has no graph.
    is_seen = len(sums) > 1 or not sums[0].kind.startswith("Add")
    sites = {node.site for node in graph.nodes if node.site}
    for item in items if is_seen else items[:1] if len(items) > 1 else ():
        if not any(made_a_node(last, sites) for last in _last_operations(item)):
            yield item


def _container_of(summed: ast.expr) -> ast.expr | None:
    """What is gone over whole. With a condition, some items may be mere metrics."""
    if not isinstance(summed, Comprehension):
        return summed
    loop = summed.generators[0]
    return loop.iter if len(summed.generators) == 1 and not loop.ifs else None


def _iterated_by_the_loop(source: Workspace, site: Site) -> ast.expr | None:
    file, statement = source.file(site.frame.file), source.statement_at(site.frame)
    loop = file.parents[statement] if statement else None
    if statement is None or not isinstance(loop, ast.For) or any(isinstance(n, ast.Continue) for n in ast.walk(loop)):
        return None
    read = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
    return loop.iter if any(last_name(target) in read for target in targets_of(loop)) else None


def _items_of(container: Origin) -> Iterator[Origin]:
    def holds_them(value: Origin) -> bool:
        node = value.node
        is_a_view = isinstance(node, ast.Call) and (last_name(node) in _GOING_OVER or bool(callees(value.file, node)))
        return is_a_view or isinstance(node, ast.Name | ast.Attribute | ast.Dict | ast.List | ast.Tuple | ast.ListComp)

    found = origins_behind([container], _MOST_EXPRESSIONS, holds_them)
    return (value for value in found if not holds_them(value) and not isinstance(value.node, ast.Constant))


def _is_taken_out(item: Origin) -> bool:
    """Whether the program pops or deletes its key somewhere, as it does with a metric."""
    display = item.file.parents.get(item.node)
    if isinstance(display, ast.Dict) and item.node in display.values:
        key = display.keys[display.values.index(item.node)]
    else:
        key = getattr(display.targets[0], "slice", None) if isinstance(display, ast.Assign) else None
    nodes = [node for file in item.file.workspace.files for node in file.parents]
    gone = [node.args[0] for node in nodes if isinstance(node, ast.Call) and last_name(node) == "pop" and node.args]
    gone += [node.slice for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Del)]
    return key is not None and ast.unparse(key) in map(ast.unparse, gone)


def _last_operations(item: Origin) -> Iterator[Origin]:
    yield item
    if isinstance(item.node, ast.Subscript | ast.IfExp):
        for part in origins_of(item):
            yield from _items_of(part)


def made_a_node(value: Origin, sites: set[Site]) -> bool:
    own = value.file.frame_of(value.node)
    frames = (frame for site in sites for frame in site.stack if frame.file == own.file)
    last = span_of(value.node).end_line
    return any(value.file.expression_at(f) is value.node if f.span else own.line <= f.line <= last for f in frames)
