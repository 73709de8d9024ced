"""What `run` and `check` both say."""

from __future__ import annotations

import ast

from gradwhy.model.findings import Help
from gradwhy.model.words import quoted
from gradwhy.operations import twin_of
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import written_by
from gradwhy.source.syntax import brief

NAME = "inplace-write"

UNCHANGED = "the values stay the same, and the backward pass gets the old ones that it needs"


def message(variable: str | None) -> str:
    return f"this changes {quoted(variable)} in place, but the backward pass needs its old values"


def out_of_place(file: SourceFile, statement: ast.stmt | None) -> Help:
    target = written_by(file, statement)
    if target is None or statement is None:
        return Help("switch off the in-place mode of this operation, or give it a `.clone()`", effect=UNCHANGED)
    name = ast.unparse(target)
    if isinstance(statement, ast.AugAssign) and statement.target is target:
        code = f"{name} = {brief(ast.BinOp(target, statement.op, statement.value), 100)}"
        return Help("make a new tensor instead", code, UNCHANGED)
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.value is target:
        if twin := twin_of(call.func.attr):
            copy = ast.Call(ast.Attribute(target, twin, ast.Load()), call.args, call.keywords)
            return Help("make a new tensor instead", f"{name} = {brief(copy, 100)}", UNCHANGED)
    return Help("write into a copy, by adding this before the line", f"{name} = {name}.clone()", UNCHANGED)
