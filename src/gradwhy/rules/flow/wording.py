"""Advice for the flow rules, shared by `run` and `check`."""

from __future__ import annotations

import ast

from gradwhy.model.findings import Help
from gradwhy.source.syntax import brief, last_name

CUT_LABELS = {
    "detach": "keeps the values and drops the graph",
    "discrete": "has no derivative, so its result has no graph",
    "rebuild": "copies the values into a tensor with no history",
    "constant": "a constant, with no history",
    "no_grad": "nothing computed under this has a graph",
    "checkpoint": "records no graph unless one of its inputs requires a gradient",
    "grad": "without create_graph=True, this gradient has no graph of its own",
}
_FLOWS = "gradients will then flow through it to the weights"


def reconnect(kind: str, node: ast.expr) -> Help:
    """How to mend a cut of this kind."""
    if kind in ("checkpoint", "grad") and isinstance(node, ast.Call):
        name, value = ("use_reentrant", False) if kind == "checkpoint" else ("create_graph", True)
        keywords = [item for item in node.keywords if item.arg != name] + [ast.keyword(name, ast.Constant(value))]
        return Help(f"pass `{name}={value}`", brief(ast.Call(node.func, node.args, keywords), 100), _FLOWS)
    if last_name(node) == "state_dict":
        return Help("use `named_parameters()`; `state_dict()` gives detached copies", effect=_FLOWS)
    if kind == "no_grad":
        return Help("compute what the loss needs outside of it", effect=_FLOWS)
    if kind == "constant":
        return Help(
            "skip the backward pass and the update when there is nothing to learn from, or return the"
            " prediction's `.sum() * 0.0`"
        )
    if kind == "discrete":
        return Help(
            "compute the loss from the scores or probabilities themselves; keep hard decisions for metrics",
            effect=_FLOWS,
        )
    if kind == "rebuild" or last_name(node) in ("item", "float", "tolist"):
        return Help("keep the values as tensors, and join them with `torch.stack` or `torch.cat`", effect=_FLOWS)
    return Help(
        f"drop `.{last_name(node)}{'()' * isinstance(node, ast.Call)}`, and compute the loss from the tensor"
        " itself with torch's operations",
        effect=_FLOWS,
    )


def clear_first(optimizer: str, where: str) -> Help:
    return Help(
        f"clear the gradients {where}",
        f"{optimizer}.zero_grad()",
        "each update will then use only the gradients of its own loss",
    )


def clear_later(where: str) -> Help:
    return Help(f"move this call after the update on {where}", effect="the update will then use those gradients")


def train_or_freeze(advice: str) -> list[Help]:
    return [
        Help(f"if it should learn, {advice}", effect="it will then be trained with the rest"),
        Help(
            "if it is meant to stay fixed, freeze it with `.requires_grad_(False)`",
            effect="what is learnt stays the same",
        ),
    ]
