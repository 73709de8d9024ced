"""Whether the source leaves a later step a way to end what has been seen so far. It only ever delays a finding."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import library_name
from gradwhy.source.syntax import last_name
from gradwhy.source.trees import walk
from gradwhy.source.workspace import Workspace
from gradwhy.trace.leaves import Optimizer
from gradwhy.trace.places import Frame, Site, Stack

_BRANCHES = (ast.If, ast.IfExp, ast.Match)


def calls_in(source: Workspace) -> Iterator[tuple[SourceFile, ast.Call]]:
    return ((file, node) for file in source.files for node in walk(file.tree) if isinstance(node, ast.Call))


def may_be_updated_later(source: Workspace, is_held: bool, known: Collection[Optimizer]) -> bool:
    """Whether some line could yet step the optimizer that holds a parameter, give it to one, or make another."""
    if not all(optimizer.leaves for optimizer in known):  # one has just been made, and is yet to be read
        return True
    stacks = [optimizer.site.stack for optimizer in known if optimizer.site and optimizer.site.stack]
    steps = [optimizer.last_update.site.stack for optimizer in known if optimizer.last_update]
    for file, call in calls_in(source):
        name, whole = last_name(call), library_name(file, call) or ""
        if name.endswith("add_param_group"):
            return True
        if is_held and name == "step" and not _has_run(file, call, steps):
            return True
        if whole.startswith("torch.optim.") and whole.count(".") == 2 and not _has_run(file, call, stacks):
            return True
    return any(_may_run_again(source, frame) for stack in stacks for frame in stack)


def may_be_reached_later(source: Workspace, cut: Frame, passes: Collection[Site]) -> bool:
    """Whether a cut runs on a condition, a loss gets a term on one, or another backward call is still to come."""
    file = source.file(cut.file)
    node = file.node_at(cut) or file.statement_at(cut)
    if node is None or "set_grad_enabled" in file.line(cut.line) or _is_under(file, node, _BRANCHES):
        return True
    stacks = [site.stack for site in passes]
    for file, call in calls_in(source):
        if last_name(call) == cut.function and _is_under(file, call, _BRANCHES):
            return True
        if isinstance(call.func, ast.Attribute) and call.func.attr == "backward":
            parts = {node.id for node in ast.walk(call) if isinstance(node, ast.Name)}
            names = (node for node in ast.walk(file.scope_of(call)) if isinstance(node, ast.Name) and node.id in parts)
            stores = (name for name in names if isinstance(name.ctx, ast.Store))
            if not _has_run(file, call, stacks) or any(_is_under(file, store, _BRANCHES) for store in stores):
                return True
    return False


def _has_run(file: SourceFile, call: ast.Call, stacks: list[Stack]) -> bool:
    lines = range(call.lineno, (call.end_lineno or call.lineno) + 1)
    return any(frame.file == file.path and frame.line in lines for stack in stacks for frame in stack)


def _may_run_again(source: Workspace, frame: Frame) -> bool:
    """Whether a line stands in a loop, or in a function that several places call."""
    statement = source.statement_at(frame)
    callers = sum(last_name(call) == frame.function for _, call in calls_in(source) if frame.function != "__init__")
    return callers > 1 or statement is None or _is_under(source.file(frame.file), statement, (ast.For, ast.While))


def _is_under(file: SourceFile, node: ast.AST, kinds: tuple[type, ...]) -> bool:
    outer = (one for one in file.ancestors(node) if isinstance(one, kinds))
    return any(not (isinstance(one, ast.If) and "__name__" in ast.unparse(one.test)) for one in outer)
