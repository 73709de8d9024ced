"""Edits to where and how parameters and their optimizers are made."""

from __future__ import annotations

import ast

from gradwhy.model.evidence import Occurrence, calls_to
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.repair.operators.ideas import Ideas
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import following, stores_in
from gradwhy.source.stacks import meeting, statements_on
from gradwhy.source.syntax import beside, block_of, last_name
from gradwhy.source.workspace import Workspace

LEARNS = "those parameters are then trained with the rest"


def parameter_outermost(file: SourceFile, value: ast.expr) -> list[Edit]:
    """The edit that writes `Parameter(x.to(device))` for `Parameter(x).to(device)`, and the like for arithmetic."""
    inner = [node for node in ast.walk(value) if isinstance(node, ast.Call) and last_name(node) == "Parameter"]
    if len(inner) != 1 or inner[0] is value or not inner[0].args or not isinstance(value, ast.Call | ast.BinOp):
        return []
    call = inner[0]
    bare = edits.rewritten(file, value, [edits.replace(file, call, edits.atom(file, call.args[0]))])
    return [edits.replace(file, value, f"{edits.text_of(file, call.func)}({bare})")]


def optimizer_last(source: Workspace, optimizer: Occurrence | None, created: Occurrence | None) -> Ideas:
    """The candidate that makes the optimizer after the parameters that it misses."""
    pair = meeting(source, calls_to(optimizer), calls_to(created))
    if pair is None:
        return
    file, early, made = pair
    later = beside(file, made, early)
    if later is not None and later.lineno > early.lineno:
        block = block_of(file, early)
        dependants = following(file, early, block[block.index(early) + 1 : block.index(later)])
        title = f"make the optimizer after line {later.end_lineno}"
        yield Candidate("train", title, LEARNS, edits.move(file, dependants, later, after=True), "update")


def frozen(source: Workspace, created: Occurrence | None, variable: str | None) -> Ideas:
    """The candidates that freeze a parameter or a module where it is made."""
    for file, statement in statements_on(source, calls_to(created)):
        for store in stores_in(file, statement):
            if last_name(store.target) == (variable or "").rpartition(".")[2]:
                changes = edits.call_on(file, store.value, "requires_grad_(False)")
                effect = "it keeps its initial values for good; the rest learns as before"
                yield Candidate("freeze", f"freeze `{variable}`", effect, changes, "end", cuts=True, on_request=True)
