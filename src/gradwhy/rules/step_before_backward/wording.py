"""What `run` and `check` both say."""

from __future__ import annotations

from gradwhy.model.findings import Help

NAME = "step-before-backward"


def message(weights: str) -> str:
    return f"this update changes {weights} before a backward pass that needs the old values"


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
