"""Whether the source leaves a later step a way to end what has been seen so far. It only ever delays a finding."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from gradwhy.model.facts import Optimizer
from gradwhy.model.places import Frame
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import library_name
from gradwhy.source.syntax import last_name
from gradwhy.source.trees import walk
from gradwhy.source.workspace import Workspace


def calls_in(source: Workspace) -> Iterator[tuple[SourceFile, ast.Call]]:
    return ((file, node) for file in source.files for node in walk(file.tree) if isinstance(node, ast.Call))


def may_be_updated_later(source: Workspace, holders: Collection[Optimizer], known: Collection[Optimizer]) -> bool:
    """Whether some line could yet step one of these optimizers, add parameters to one, or make another."""
    made = {optimizer.site.frame[:2] for optimizer in known if optimizer.site}
    names = {(optimizer.name or "").rpartition(".")[2] for optimizer in holders}
    steppers = {(optimizer.name or "").rpartition(".")[2] for optimizer in known if optimizer.updates} - names
    for file, call in calls_in(source):
        name, whole = last_name(call), library_name(file, call) or ""
        if name.endswith("add_param_group"):
            return True
        if holders and name == "step" and isinstance(call.func, ast.Attribute):
            if last_name(call.func.value) not in steppers:
                return True
        if whole.startswith("torch.optim.") and whole.count(".") == 2:
            if (file.path, call.lineno) not in made or _is_under(file, call, (ast.For, ast.While)):
                return True
    return False


def may_be_skipped_later(source: Workspace, frame: Frame) -> bool:
    """Whether what runs at this place does so on a condition."""
    file = source.file(frame.file)
    node = file.node_at(frame) or file.statement_at(frame)
    if node is None or "set_grad_enabled" in file.line(frame.line):
        return True
    return _is_under(file, node, (ast.If, ast.IfExp, ast.Match))


def _is_under(file: SourceFile, node: ast.AST, kinds: tuple[type, ...]) -> bool:
    outer = (one for one in file.ancestors(node) if isinstance(one, kinds))
    return any(not (isinstance(one, ast.If) and "__name__" in ast.unparse(one.test)) for one in outer)
