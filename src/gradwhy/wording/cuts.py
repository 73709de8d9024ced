"""The label and the help for a cut."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from gradwhy.model.findings import Finding, Help, Label
from gradwhy.source.syntax import brief, last_name, targets_of
from gradwhy.source.workspace import Workspace

if TYPE_CHECKING:
    from gradwhy.queries.cuts import BlamedCut

CUT_LABELS = {
    "detach": "keeps the values and drops the graph",
    "discrete": "has no derivative, so its result has no graph",
    "rebuild": "copies the values into a tensor with no history",
    "constant": "a constant, with no history",
    "no_grad": "nothing computed under this has a graph",
    "checkpoint": "records no graph unless one of its inputs requires a gradient",
    "grad": "without create_graph=True, this gradient has no graph of its own",
}


def describe_cut(rule: str, cut: BlamedCut, source: Workspace, subject: str = "", goal: str = "the weights") -> Finding:
    """A finding that blames a cut for taking from `subject` its path to `goal`."""
    file = source.file(cut.frame.file)
    node = file.node_at(cut.frame)
    targets, what = (targets_of(file.statement_of(node)), f"`{brief(node, 48)}`") if node else ([], "this")
    message = (
        f"{what} gives {subject} no path to {goal}"
        if cut.kind == "constant"
        else f"{what} cuts {subject} off from {goal}"
    )
    finding = Finding(rule, "error", message, cut.frame, ast.unparse(targets[0]) if len(targets) == 1 else None)
    finding.labels = [Label("cut", cut.frame, CUT_LABELS[cut.kind])]
    finding.evidence = {"cut": cut.kind, "observed": cut.observed}
    if cut.parameters is not None:
        finding.evidence["parameters"] = list(cut.parameters)
    if cut.rebuilt is not None:
        finding.labels.append(Label("rebuilt", cut.rebuilt, "a new tensor, with no history, is made here"))
    if not cut.observed:
        finding.notes.append(
            "this line was found by following the loss back through the source; the cut itself was not observed"
        )
    return finding


def reconnect(kind: str, node: ast.expr) -> Help:
    """The help in words for a cut of this kind."""
    if kind in ("checkpoint", "grad") and isinstance(node, ast.Call):
        name, value = ("use_reentrant", False) if kind == "checkpoint" else ("create_graph", True)
        return Help(f"pass `{name}={value}`")
    if last_name(node) == "state_dict":
        return Help("use `named_parameters()`; `state_dict()` gives detached copies")
    if kind == "no_grad":
        return Help("compute what the loss needs outside of it")
    if kind == "constant":
        return Help(
            "skip the backward pass and the update when there is nothing to learn from, or return the"
            " prediction's `.sum() * 0.0`"
        )
    if last_name(node) in ("long", "int"):
        return Help("keep it a float; where it is an index, interpolate between the two nearest entries")
    if kind == "discrete":
        return Help(
            "compute the loss from the scores or probabilities themselves; keep hard decisions for metrics",
        )
    if kind == "rebuild" or last_name(node) in ("item", "float", "tolist"):
        return Help("keep the values as tensors, and join them with `torch.stack` or `torch.cat`")
    return Help(
        f"drop `.{last_name(node)}{'()' * isinstance(node, ast.Call)}`, and compute the loss from the tensor"
        " itself with torch's operations",
    )
