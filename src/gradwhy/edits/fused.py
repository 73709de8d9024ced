"""Replace a formula by the function of torch's that computes it without overflow."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from gradwhy.edits.expressions import applied, can_be_repeated, definition
from gradwhy.edits.ideas import Spelling
from gradwhy.model.repairs import Edit
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import library_name
from gradwhy.source.syntax import last_name
from gradwhy.source.trees import walk


class Fusion(NamedTuple):
    whole: ast.expr
    part: ast.expr  # the `sigmoid`, `softmax` or `exp` inside it
    function: str  # under `torch`
    arguments: str


def fused(file: SourceFile, culprit: ast.expr) -> Iterator[Spelling]:
    """The stable form of the formula that `culprit` is part of, and of those that share its inner operation."""
    scope = file.scope_of(culprit)
    nodes = (node for node in walk(scope) if isinstance(node, ast.expr) and file.scope_of(node) is scope)
    fusions = [fusion for node in nodes for fusion in _fusions(file, node)]
    parts = {fusion.part for fusion in fusions if culprit in (fusion.whole, fusion.part)}
    chosen = [fusion for fusion in fusions if fusion.part in parts]
    changes: list[Edit] = []
    for fusion in chosen:
        name, imports = edits.torch_name(file, fusion.function)
        changes += [*imports, edits.replace(file, fusion.whole, f"{name}({fusion.arguments})")]
    if chosen:
        function = chosen[0].function.rpartition(".")[2]
        title = f"compute it with `{function}` on line {chosen[0].whole.lineno}"
        yield Spelling(title, [*changes, *_now_unused(file, chosen)])


def _now_unused(file: SourceFile, fusions: list[Fusion]) -> Iterator[Edit]:
    statement, replaced = file.parents[fusions[0].part], {n for fusion in fusions for n in walk(fusion.whole)}
    if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
        uses = (n for n in walk(file.scope_of(statement)) if isinstance(n, ast.Name) and n.id == target.id)
        if file.scope_of(statement) is not file.tree and all(use is target or use in replaced for use in uses):
            yield edits.remove(file, statement)


def _fusions(file: SourceFile, node: ast.expr) -> Iterator[Fusion]:
    if (log := applied(file, node, "log", "log1p")) is not None:
        yield from _logarithms(file, node, log.operand)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        yield from _softmax(file, node)
    elif isinstance(node, ast.Call) and library_name(file, node) == "torch.nn.functional.binary_cross_entropy":
        if node.args and (found := _inner(file, node.args[0], "sigmoid")):
            rest = (edits.text_of(file, argument) for argument in (*node.args[1:], *node.keywords))
            function = "nn.functional.binary_cross_entropy_with_logits"
            yield Fusion(node, found[0], function, ", ".join((found[1], *rest)))


def _inner(file: SourceFile, node: ast.expr, name: str) -> tuple[ast.expr, str, str] | None:
    """The call of this name that an expression stands for, the text of its operand, and its other arguments."""
    call = definition(file, node)
    found = applied(file, call, name)
    if found is None or not (call is node or can_be_repeated(found.operand)):
        return None
    return call, edits.text_of(file, found.operand), found.arguments(file)


def _beside_one(node: ast.expr, sign: type[ast.operator]) -> ast.expr | None:
    """`x` for `1 - x`, or for `1 + x` and `x + 1`."""
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, sign):
        return None
    pairs = [(node.left, node.right), *[(node.right, node.left)] * (sign is ast.Add)]
    return next((other for one, other in pairs if isinstance(one, ast.Constant) and one.value == 1), None)


def _logarithms(file: SourceFile, node: ast.expr, argument: ast.expr) -> Iterator[Fusion]:
    plus_one = argument if last_name(node) == "log1p" else _beside_one(definition(file, argument), ast.Add)
    if plus_one is not None and (found := _inner(file, plus_one, "exp")):
        yield Fusion(node, found[0], "nn.functional.softplus", found[1])
    if last_name(node) != "log":
        return
    complement, total = _beside_one(argument, ast.Sub), applied(file, definition(file, argument), "sum")
    if found := _inner(file, argument, "sigmoid"):
        yield Fusion(node, found[0], "nn.functional.logsigmoid", found[1])
    elif complement is not None and (found := _inner(file, complement, "sigmoid")):
        negated = f"-{found[1]}" if found[1].isidentifier() else f"-({found[1]})"
        yield Fusion(node, found[0], "nn.functional.logsigmoid", negated)
    elif (found := _inner(file, argument, "softmax")) and found[2]:
        yield Fusion(node, found[0], "log_softmax", f"{found[1]}, {found[2]}")
    elif total is not None and (found := _inner(file, total.operand, "exp")):
        arguments = f"{found[1]}, {total.arguments(file)}" if total.rest else f"({found[1]}).flatten(), 0"
        yield Fusion(node, found[0], "logsumexp", arguments)


def _softmax(file: SourceFile, node: ast.BinOp) -> Iterator[Fusion]:
    total, top = applied(file, definition(file, node.right), "sum"), _inner(file, node.left, "exp")
    bottom = _inner(file, total.operand, "exp") if total else None
    if total and top and bottom and top[1] == bottom[1] and total.rest:
        axis = total.rest[0]
        if not isinstance(axis, ast.keyword) or axis.arg in ("dim", "axis"):
            yield Fusion(node, top[0], "softmax", f"{top[1]}, {edits.text_of(file, axis)}")
