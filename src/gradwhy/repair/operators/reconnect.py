"""Edits that undo a cut between a loss and the weights."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from gradwhy.analysis.cuts import BlamedCut
from gradwhy.model.evidence import Occurrence, calls_to
from gradwhy.model.places import Stack
from gradwhy.model.repairs import Candidate, Edit, Horizon
from gradwhy.repair.operators.ideas import Ideas
from gradwhy.repair.operators.tensors import as_tensors
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.resolver import binds, feeding, library_name, own_parameter
from gradwhy.source.stacks import statements_on
from gradwhy.source.syntax import block_of, brief, last_name
from gradwhy.source.workspace import Workspace

_FLOWS = "gradients then flow through it to the weights"
Way = tuple[str, list[Edit], Horizon]  # a title, the edits, and how far the losses stay


def reconnections(source: Workspace, cut: BlamedCut, backward: Occurrence | None) -> Ideas:
    file = source.file(cut.frame.file)
    if (node := file.node_at(cut.frame)) is not None:
        yield from reconnecting(file, _undone(file, node, cut), backward)


def reconnecting(file: SourceFile, ways: Iterable[Way], backward: Occurrence | None) -> Ideas:
    """A candidate for each way, that also removes what the author added before `backward` to hide the fault."""
    patches = list(_patches_over(file.workspace, calls_to(backward)))
    for title, changes, horizon in ways:
        overlapped = [edit for edit in patches if edits.apply(file.text, [edit, *changes]) is not None]
        effect = "the loss then uses the scores themselves, so its values change" if horizon == "start" else _FLOWS
        yield Candidate("reconnect", title, effect, [*changes, *overlapped], horizon)


def reparameterised(file: SourceFile) -> Iterator[Way]:
    """Ways to give a `sample()` a gradient. A draw whose `log_prob` is taken is meant to have none."""
    for node in file.parents if "log_prob" not in file.text else ():
        if isinstance(node, ast.Attribute) and node.attr == "sample" and not library_name(file, node):
            yield (
                f"draw with `rsample` on line {node.lineno}",
                [edits.rename_attribute(file, node, "rsample")],
                "update",
            )


def _patches_over(source: Workspace, stack: Stack) -> Iterator[Edit]:
    """The removal of each `loss.requires_grad = True`. It hid the fault, and is an error once the loss has a graph."""
    for file, backward in statements_on(source, stack):
        losses = {name for statement in feeding(file, backward) for name in binds(file, statement)}
        for statement in file.statements_in(file.scope_of(backward)):
            text = ast.unparse(statement)
            for name in losses if "loss" in text or statement in block_of(file, backward) else ():
                if text in (f"{name}.requires_grad = True", f"{name} = Variable({name}, requires_grad=True)"):
                    yield edits.remove(file, statement)


def _undone(file: SourceFile, node: ast.expr, cut: BlamedCut) -> Iterator[Way]:
    line, name, kind = f"line {node.lineno}", last_name(node), cut.kind
    if kind == "checkpoint" and isinstance(node, ast.Call):
        yield (
            f"pass `use_reentrant=False` on {line}",
            [edits.set_keyword(file, node, "use_reentrant", "False")],
            "update",
        )
    elif kind == "grad" and isinstance(node, ast.Call):
        yield f"pass `create_graph=True` on {line}", [edits.set_keyword(file, node, "create_graph", "True")], "update"
    elif kind == "no_grad":
        outer = file.parents[node]
        block = file.parents.get(outer)
        if isinstance(outer, Function):
            yield f"remove `{brief(node)}` on {line}", [edits.remove_line_of(file, node)], "update"
        elif isinstance(block, ast.With) and len(block.items) == 1:
            yield f"compute the block on {line} with gradients", [edits.lift_body(file, block)], "update"
    elif kind == "constant":
        scope = file.scope_of(node)
        given = (
            [a.arg for a in scope.args.args if a is not own_parameter(file, scope)]
            if isinstance(scope, Function)
            else []
        )
        for argument in given[:2]:
            code = f"{argument}.sum() * 0.0"
            yield f"use `{code}` for the empty case on {line}", [edits.replace(file, node, code)], "fault"
    elif name == "sample":
        yield from reparameterised(file)
    elif kind == "discrete":
        yield from _soft(file, node)
    elif name == "state_dict" and isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        outer = file.parents[node]
        method = {"values": "parameters", "items": "named_parameters"}.get(last_name(outer))
        owner = edits.text_of(file, node.func.value)
        whole, code = (
            (file.parents[outer], f"{owner}.{method}()") if method else (node, f"dict({owner}.named_parameters())")
        )
        yield f"read the parameters themselves on {line}", [edits.replace(file, whole, code)], "update"
    else:
        for changes in as_tensors(file, node, cut.rebuilt):
            yield f"keep the graph of `{brief(node, 40)}` on {line}", changes, "update"


def _soft(file: SourceFile, node: ast.expr) -> Iterator[Way]:
    """The way to give the loss the scores behind a decision, where the author evidently had those in hand."""
    whole: ast.AST = node
    while isinstance(outer := file.parents[whole], ast.Attribute) and outer.attr in ("float", "double", "to", "type"):
        whole = file.parents[outer]
    scores = None
    if isinstance(node, ast.Compare) and ast.unparse(node.comparators[0]) == "0.5":
        scores = node.left if isinstance(node.ops[0], ast.Gt | ast.GtE) else None
    elif last_name(node) == "argmax" and isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        if "cross_entropy" in file.text or "CrossEntropy" in file.text:
            scores = node.args[0] if library_name(file, node) and node.args else node.func.value
    if scores is not None:
        statement = file.statement_of(node)
        idle = getattr(statement, "value", None) is whole and binds(file, statement) == {ast.unparse(scores)}
        change = edits.remove(file, statement) if idle else edits.replace(file, whole, edits.atom(file, scores))
        yield f"give the loss `{brief(scores)}` itself on line {node.lineno}", [change], "start"
