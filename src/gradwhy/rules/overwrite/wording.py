"""Advice for the overwrite rules, shared by `run` and `check`."""

from __future__ import annotations

import ast

from gradwhy.model.findings import Help
from gradwhy.source.syntax import brief, is_write_name, last_name, without_subscripts

UNCHANGED = "the values stay the same, and the backward pass gets the old ones that it needs"


def written_by(statement: ast.stmt | None) -> ast.expr | None:
    """The tensor that a statement changes in place."""
    if isinstance(statement, ast.AugAssign):
        return without_subscripts(statement.target)
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Subscript):
        return without_subscripts(statement.targets[0])
    for node in ast.walk(statement) if statement and not hasattr(statement, "body") else ():
        if isinstance(node, ast.Call):
            out = [item.value for item in node.keywords if item.arg == "out"]
            if out:
                return out[0]
            if is_write_name(last_name(node)) and isinstance(node.func, ast.Attribute):
                function = last_name(node.func.value) in ("torch", "F", "init") and node.args
                return without_subscripts(node.args[0] if function else node.func.value)
    return None


def out_of_place(statement: ast.stmt | None) -> Help:
    target = written_by(statement)
    if target is None or statement is None:
        return Help("switch off the in-place mode of this operation, or give it a `.clone()`", effect=UNCHANGED)
    name = ast.unparse(target)
    if isinstance(statement, ast.AugAssign) and statement.target is target:
        code = f"{name} = {brief(ast.BinOp(target, statement.op, statement.value), 100)}"
        return Help("make a new tensor instead", code, UNCHANGED)
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.value is target:
        if call.func.attr not in ("copy_", "fill_", "zero_", "normal_", "uniform_"):
            copy = ast.Call(ast.Attribute(target, call.func.attr[:-1], ast.Load()), call.args, call.keywords)
            return Help("make a new tensor instead", f"{name} = {brief(copy, 100)}", UNCHANGED)
    return Help("write into a copy, by adding this before the line", f"{name} = {name}.clone()", UNCHANGED)


def reorder(update: str, forward: str) -> list[Help]:
    return [
        Help(
            f"run the forward pass on {forward} after the update on {update}",
            effect="the loss will then see the new weights",
        ),
        Help(
            "or run both backward passes first, and update afterwards",
            effect="both gradients will then be those of the old weights",
        ),
        Help("if this loss should not reach those weights at all, `.detach()` the tensor that leads to them"),
    ]


def early_message(weights: str) -> str:
    return f"this update changes {weights} before a backward pass that needs the old values"


def write_message(name: str) -> str:
    return f"this changes {name} in place, but the backward pass needs its old values"
