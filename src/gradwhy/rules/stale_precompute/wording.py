"""What `run` and `check` both say."""

from __future__ import annotations

from gradwhy.model.findings import Help

NAME = "stale-precompute"
FOLLOWS = "it then follows the weights as they change"
CONSTANT = "it is then a constant, and trains nothing that computed it"


def message(name: str) -> str:
    return f"{name} is computed once, but every backward pass goes through its graph"


def recompute(name: str) -> Help:
    return Help(f"compute {name} inside the loop, in each step that uses it", effect=FOLLOWS)


def freeze(name: str) -> Help:
    return Help(f"if {name} is meant to be a constant, `.detach()` it", effect=CONSTANT)
