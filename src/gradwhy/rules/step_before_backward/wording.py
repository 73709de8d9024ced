"""What `run` and `check` both say."""

from __future__ import annotations

from gradwhy.model.findings import Help

NAME = "step-before-backward"

RECOMPUTE = Help("run that forward pass after the update", effect="the loss then sees the new weights")
DELAY = Help("run both backward passes first, and update afterwards", effect="both then use the old weights")
DETACH = Help("if this loss should not reach those weights at all, `.detach()` the tensor that leads to them")


def message(weights: str) -> str:
    return f"this update changes {weights} before a backward pass that needs the old values"
