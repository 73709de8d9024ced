"""What the source shows of the program's losses, whether their backward calls have run or not."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.source.files import Function
from gradwhy.source.resolver import Origin, library_name, origins_behind
from gradwhy.source.syntax import last_name
from gradwhy.source.torch_syntax import BACKWARD_CALLS, LOSS_METHODS, drops_graph
from gradwhy.source.workspace import Workspace

_MOST_EXPRESSIONS = 6000


def losses_in(source: Workspace) -> Iterator[Origin]:
    """Each expression that a call, or a framework, may differentiate."""
    for file in source.files:
        for node in file.parents:
            if isinstance(node, ast.Call) and last_name(node) in BACKWARD_CALLS:
                is_a_method = last_name(node) == "backward" and not library_name(file, node)
                receivers = [node.func.value] if isinstance(node.func, ast.Attribute) and is_a_method else []
                given = [*node.args, *(item.value for item in node.keywords)][:1]
                yield from (Origin(file, loss, ()) for loss in (*receivers, *given))
    yield from handed_to_frameworks(source)


def handed_to_frameworks(source: Workspace) -> Iterator[Origin]:
    for file in source.files:
        for node in file.statements:
            if isinstance(node, ast.Return) and node.value is not None:
                if isinstance(scope := file.scope_of(node), Function) and scope.name in LOSS_METHODS:
                    yield Origin(file, node.value, (), position=0 if isinstance(node.value, ast.Tuple) else None)


def feeds_a_loss(source: Workspace, value: ast.expr) -> bool:
    """Whether the graph of an expression may become part of a loss. It errs towards yes."""
    behind = origins_behind(list(losses_in(source)), _MOST_EXPRESSIONS, lambda origin: not drops_graph(origin.node))
    parts = {value, *getattr(value, "elts", ())}
    return any(origin.node in parts for origin in behind)
