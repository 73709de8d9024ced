"""What `run` and `check` both say."""

from __future__ import annotations

from gradwhy.model.findings import Help
from gradwhy.model.words import quoted

NAME = "inplace-write"

KEPT = "the backward pass then finds the old values"
NEW_TENSOR = Help("compute a new tensor here, or write into a `.clone()`", effect=KEPT)
HIDE_IT = Help(
    "if this sets or updates weights, put it under `with torch.no_grad():`",
    effect="the write is then no part of any graph",
)
IN_FORWARD = Help("if it is part of the forward pass, compute a new tensor instead")


def message(variable: str | None) -> str:
    return f"this changes {quoted(variable)} in place, but the backward pass needs its old values"
