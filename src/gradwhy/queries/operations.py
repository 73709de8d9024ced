"""Call an operation of the graph what the user calls it."""

from __future__ import annotations

import ast
import re

from gradwhy.model.evidence import Occurrence
from gradwhy.operations.slopes import stem_of
from gradwhy.source.files import span_of
from gradwhy.source.resolver import library_name
from gradwhy.source.syntax import brief, last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Frame, Span

_SIGNS: dict[type[ast.operator], tuple[str, tuple[str, ...]]] = {
    ast.Div: ("/", ("Div", "Reciprocal")),
    ast.Mult: ("*", ("Mul",)),
    ast.Pow: ("**", ("Pow",)),
    ast.MatMult: ("@", ("Mm", "Bmm", "Mv", "Dot")),
    ast.Sub: ("-", ("Sub", "Rsub")),
    ast.Add: ("+", ("Add",)),
}
_KNOWN_AS = {"LinalgVectorNorm": "norm", "Addmm": "linear", "Mm": "matmul", "Bmm": "matmul", "Log1P": "log1p"}


def function_of(kind: str) -> str:
    """`smooth_l1_loss` for `SmoothL1LossBackward0`."""
    stem = stem_of(kind)
    return _KNOWN_AS.get(stem) or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", stem).lower().removeprefix("native_")


def expression_of(source: Workspace, frame: Frame, kind: str) -> ast.expr | None:
    """The expression that made a node. Without columns, the only one on the line that could have."""
    nodes = source.file(frame.file).expressions_at(frame)
    if len(nodes) != 1:
        nodes = [
            node for node in nodes if _spells(node, kind) or (isinstance(node, ast.Call) and last_name(node) == "apply")
        ]
    return nodes[0] if len(nodes) == 1 else None


def _spells(node: ast.expr, kind: str) -> bool:
    if isinstance(node, ast.BinOp):
        return stem_of(kind) in _SIGNS.get(type(node.op), ("", ()))[1]
    written = last_name(node).rstrip("_").replace("arc", "a") if isinstance(node, ast.Call) else ""
    return written == function_of(kind) or (written, stem_of(kind)) in (("clamp", "ClampMin"), ("clip", "Clamp"))


def is_spelled_out(source: Workspace, frame: Frame, kind: str) -> bool:
    """Whether the user wrote the operation itself, and no layer or function that contains it."""
    node = expression_of(source, frame, kind)
    return node is not None and _spells(node, kind)


def name_of(source: Workspace, place: Occurrence | None, kind: str) -> str:
    """In quotes: `sqrt`, `/`, or with the call around it, `div` in `F.normalize(x)`."""
    node = expression_of(source, place.frame, kind) if place else None
    if isinstance(node, ast.BinOp) and _spells(node, kind):
        return f"`{_SIGNS[type(node.op)][0]}`"
    if isinstance(node, ast.Call) and last_name(node) == "apply" and isinstance(node.func, ast.Attribute):
        return f"`{brief(node.func.value, 40)}`"
    if isinstance(node, ast.Call) and not _spells(node, kind):
        return f"`{function_of(kind)}` in `{brief(node.func, 32)}()`"
    return f"`{function_of(kind)}`"


def narrowed(source: Workspace, frame: Frame) -> Frame:
    """Of a chain of methods, only the last one."""
    file = source.file(frame.file)
    node = file.expression_at(frame)
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute) or library_name(file, node):
        return frame
    if not isinstance(node.func.value, ast.Call | ast.BinOp):
        return frame
    method, whole = span_of(node.func), span_of(node)
    start = method.end_column - len(node.func.attr.encode())
    return frame._replace(line=method.end_line, span=Span(method.end_line, start, whole.end_line, whole.end_column))
