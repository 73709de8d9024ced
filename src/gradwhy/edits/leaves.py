"""Edits that make a computed tensor the leaf that it is taken for."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.parameters import parameter_outermost
from gradwhy.model.repairs import Edit
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.syntax import is_constant, keyword, last_name
from gradwhy.source.trees import walk

ASKS_FOR_A_LEAF = "the line asks for a tensor that requires a gradient, and then computes another from it"


def as_it_asks(file: SourceFile, value: ast.expr) -> Iterator[list[Edit]]:
    """Ways to make a value such as `torch.randn(..., requires_grad=True) * 0.01` itself the leaf."""
    calls = [node for node in walk(value) if isinstance(node, ast.Call) and node is not value]
    if changes := parameter_outermost(file, value):
        yield changes
    asking = [call for call in calls if is_constant(keyword(call, "requires_grad"), True)]
    if asking:
        changes = [edits.set_keyword(file, call, "requires_grad", None) for call in asking]
        yield changes + edits.call_on(file, value, "requires_grad_()")
    if asking or any(last_name(call) in ("requires_grad_", "Variable") for call in calls):
        yield started_anew(file, value)


def started_anew(file: SourceFile, value: ast.expr) -> list[Edit]:
    return edits.call_on(file, value, "detach().requires_grad_()")
