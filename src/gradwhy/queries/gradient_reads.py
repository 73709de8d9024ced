"""Why a line of the user's reads `.grad`."""

from __future__ import annotations

import ast
from typing import Literal

from gradwhy.operations import Trait, having, is_write_name
from gradwhy.source.files import Function, SourceFile, own_expressions
from gradwhy.source.syntax import calls_in, last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Frame

Purpose = Literal["change", "use", "clear", "log", "test"]
_WEIGHTIEST_FIRST: tuple[Purpose, ...] = ("change", "use", "clear", "log", "test")
_ONLY_SHOWING = having(Trait.STATISTIC) | {"median", "quantile", "histc"}
_ONLY_SHOWING |= {"print", "add_histogram", "Histogram", "log", "info", "debug"}


def purpose_of(source: Workspace, frame: Frame) -> Purpose:
    file = source.file(frame.file)
    nodes = file.expressions_at(frame)
    if frame.span is None:  # the line may hold an `if` and its body
        nodes += [node for one in file.statements if one.lineno == frame.line for node in own_expressions(one)]
    reads = [node for node in nodes if isinstance(node, ast.Attribute) and node.attr == "grad"]
    purposes = {purpose_in(file, node) for node in reads}
    return next((purpose for purpose in _WEIGHTIEST_FIRST if purpose in purposes), "use")


def purpose_of_hook(source: Workspace, frame: Frame) -> Purpose:
    """Why the function that a line registers wants the gradient. One that cannot be found may use it."""
    file, statement = source.file(frame.file), source.statement_at(frame)
    given = [call.args[0] for call in calls_in(statement, "register_hook") if call.args] if statement else []
    hooks: list[ast.Lambda | Function] = [hook for hook in given if isinstance(hook, ast.Lambda)]
    hooks += [one for one in file.statements if isinstance(one, Function) and one.name in map(last_name, given)]
    uses = []
    for hook in hooks:
        names = [argument.arg for argument in hook.args.args]
        name = names[-1 - len(hook.args.defaults)] if len(names) > len(hook.args.defaults) else None
        uses += [node for node in ast.walk(hook) if isinstance(node, ast.Name) and node.id == name]
    return "log" if uses and all(purpose_in(file, use) in ("log", "test") for use in uses) else "use"


def purpose_in(file: SourceFile, node: ast.expr) -> Purpose:
    statement = file.statement_of(node)
    outer = [part for part in file.ancestors(node) if isinstance(part, ast.expr)]
    methods = [last_name(part) for part in outer if isinstance(part, ast.Call)]
    changes = isinstance(statement, ast.AugAssign | ast.Assign) and any(
        isinstance(getattr(part, "ctx", None), ast.Store) for part in (node, *outer)
    )
    if "zero_" in methods or "_foreach_zero_" in methods:
        return "clear"
    if outer and isinstance(outer[0], ast.Compare):
        return "test"
    if changes or any(is_write_name(name) for name in methods):
        return "change" if changes or _is_receiver(node, statement) else "use"
    return "log" if not _ONLY_SHOWING.isdisjoint(methods) and not _scales(outer) else "use"


def _is_receiver(node: ast.expr, statement: ast.stmt) -> bool:
    calls = (
        part for part in own_expressions(statement) if isinstance(part, ast.Call) and is_write_name(last_name(part))
    )
    return any(node in ast.walk(call.func) for call in calls)


def _scales(outer: list[ast.expr]) -> bool:
    """Whether it computes with the gradient, as `(p.grad * v).sum()` does and `p.grad.norm() ** 2` does not."""
    first = next((part for part in outer if isinstance(part, ast.Call | ast.BinOp)), None)
    return isinstance(first, ast.BinOp) and not isinstance(first.op, ast.Pow)
