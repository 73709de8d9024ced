"""Which lines have frozen parameters."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from gradwhy.source.files import own_expressions
from gradwhy.source.syntax import is_constant, last_name, targets_of
from gradwhy.source.workspace import Workspace
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Frame


def freezes_of(source: Workspace, leaves: Iterable[Leaf]) -> list[Frame]:
    """The statements that were seen to freeze these, and that did not make them."""
    frames = (leaf.frozen_at.frame for leaf in leaves if leaf.frozen_at and leaf.times_frozen and leaf.frozen_at.stack)
    statements = ((frame, source.statement_at(frame)) for frame in dict.fromkeys(frames))
    return [source.file(frame.file).frame_of(statement) if statement else frame for frame, statement in statements]


def freezes_in_source(source: Workspace) -> list[Frame]:
    """Those that may have done so before the watching began."""
    found = []
    for file in source.files:
        for statement in file.statements:
            values = [
                getattr(statement, "value", None) for t in targets_of(statement) if last_name(t) == "requires_grad"
            ]
            for node in own_expressions(statement):
                if isinstance(node, ast.Call) and last_name(node) == "requires_grad_":
                    values += [*node.args, *(item.value for item in node.keywords)]
            if any(not is_constant(value, True) for value in values):
                found.append(file.frame_of(statement))
    return found
