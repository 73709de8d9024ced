"""What `run` and `check` both say."""

from __future__ import annotations

from gradwhy.model.findings import Help

NAME = "stale-gradient"


def clear_first(optimizer: str, where: str) -> Help:
    return Help(
        f"clear the gradients {where}",
        f"{optimizer}.zero_grad()",
        "each update will then use only the gradients of its own loss",
    )
