"""Sums as the source spells them."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.operations import Gives, giving
from gradwhy.source.files import SourceFile
from gradwhy.source.syntax import last_name, loops_around
from gradwhy.source.workspace import Workspace
from gradwhy.trace.measurements import Variable
from gradwhy.trace.places import Frame

_SUMMING_CALLS = giving(Gives.SUM, Gives.JOINED) | {"sum", "reduce", "add_", "sub_"}
Sum = ast.BinOp | ast.AugAssign | ast.Call


def is_plus_or_minus(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, ast.Add | ast.Sub)


def sums_at(file: SourceFile, frame: Frame) -> list[Sum]:
    """The sum that a frame is evaluating; without columns, all those of its line."""
    statement = file.statement_at(frame)
    is_whole = statement is not None and file.expression_at(frame) is None
    return [
        node
        for node in (*[statement] * is_whole, *file.expressions_at(frame))
        if isinstance(node, Sum) and (is_plus_or_minus(node) or last_name(node) in _SUMMING_CALLS)
    ]


def variable_of(node: ast.AST) -> Variable | None:
    if isinstance(node, ast.Name):
        return (node.id,)
    owner = variable_of(node.value) if isinstance(node, ast.Attribute) else None
    return (*owner, last_name(node)) if owner else None


def variables_in(node: ast.AST) -> Iterator[Variable]:
    """`a.b.c()` has `a.b.c`, `a.b` and `a`, as any of them may be the tensor."""
    return filter(None, map(variable_of, ast.walk(node)))


def summed_at(source: Workspace, frame: Frame) -> list[Variable]:
    """The variables that may hold the summands. What a loop goes over comes before the loop's own variable."""
    file = source.file(frame.file)
    sums = sums_at(file, frame)
    own = [variable for node in sums for variable in variables_in(node)]
    loops = [loop for node in sums[:1] for loop in loops_around(file, node) if isinstance(loop, ast.For)]
    iterated = [loop.iter for loop in loops if not set(variables_in(loop.target)).isdisjoint(own)]
    return list(dict.fromkeys([*(variable for node in iterated for variable in variables_in(node)), *own]))


def handed_to(source: Workspace, frame: Frame) -> list[Variable]:
    nodes = source.file(frame.file).expressions_at(frame)
    return list(dict.fromkeys(variable for node in nodes for variable in variables_in(node)))
