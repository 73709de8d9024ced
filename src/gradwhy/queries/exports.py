"""Tell whether a loss needs the graph of a tensor that the program hands to NumPy."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator

from gradwhy.queries.losses import losses_in
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import Origin, callees, is_self, library_name, origins_behind, origins_of
from gradwhy.source.syntax import last_name
from gradwhy.source.torch_syntax import drops_graph
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash

_MOST_EXPRESSIONS = 2000
_MOST_SUMMANDS = 64


def conversion_at(source: Workspace, crash: Crash) -> tuple[SourceFile, ast.expr] | None:
    """The user's expression that raised. Without columns, the likeliest one of its line."""
    file = source.file(crash.site.frame.file)
    nodes = file.expressions_at(crash.site.frame) if crash.site.stack else []
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    own = [call for call in calls if last_name(call) == "numpy" and crash.site.library is None]
    numpys = [call for call in calls if (library_name(file, call) or "").startswith("numpy")]
    return next(((file, node) for node in (*own, *numpys, *calls, *nodes)), None)


def is_needed_by_a_loss(source: Workspace, crash: Crash) -> bool:
    """Whether some term of a loss has no other way to a network than through the conversion that failed."""
    found = conversion_at(source, crash)
    if found is None or any(one.node and one.node.entered_by for one in crash.offenders):
        return False
    return is_on_the_only_way(source, found[1])


def is_on_the_only_way(source: Workspace, conversion: ast.AST) -> bool:
    def goes_on(value: Origin) -> bool:
        is_on_the_way = conversion in ast.walk(value.node)
        return (
            value.node is not conversion
            and (is_on_the_way or not drops_graph(value.node))
            and not _runs_a_network(value)
        )

    for summand in (part for loss in losses_in(source) for part in _summands(loss)):
        behind = list(origins_behind([summand], _MOST_EXPRESSIONS, goes_on))
        if any(value.node is conversion for value in behind) and not any(map(_runs_a_network, behind)):
            return True
    return False


def _summands(loss: Origin) -> Iterator[Origin]:
    pending, seen = [loss], {loss.node}
    for value in pending:
        node = value.node
        is_a_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
        hands_on = isinstance(node, ast.Name) or (isinstance(node, ast.Call) and bool(callees(value.file, node)))
        parts = [part for part in origins_of(value) if part.node not in seen] if is_a_sum or hands_on else []
        if parts and len(pending) < _MOST_SUMMANDS:
            seen.update(part.node for part in parts)
            pending += parts
        else:
            yield value


def _runs_a_network(value: Origin) -> bool:
    """Whether it calls an object that the source does not follow, and that is none of torch's losses."""
    call, file = value.node, value.file
    if not isinstance(call, ast.Call) or library_name(file, call) or callees(file, call):
        return False
    if isinstance(call.func, ast.Attribute) and not is_self(file, call.func.value):
        return False
    makings = (origin for origin in origins_behind([value.back(call.func)], 32) if isinstance(origin.node, ast.Call))
    is_a_loss = any((library_name(one.file, one.node) or "").endswith("Loss") for one in makings)
    return not is_a_loss and not (isinstance(call.func, ast.Name) and call.func.id in vars(builtins))
