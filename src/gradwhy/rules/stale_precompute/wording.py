"""What `run` and `check` both say."""

from __future__ import annotations

from gradwhy.model.findings import Help

NAME = "stale-precompute"


def message(name: str) -> str:
    return f"{name} is computed once, but every backward pass goes through its graph"


def recompute(name: str) -> Help:
    return Help(
        f"compute {name} inside the loop, in each step that uses it",
        effect="it will then follow the weights as they learn, and pass gradients on to them",
    )


def freeze(name: str, code: str) -> Help:
    return Help(
        f"if {name} is meant to be a constant, drop its history",
        code,
        "whatever computed it will then not be trained by it",
    )
