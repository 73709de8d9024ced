"""What `run` and `check` both say."""

from __future__ import annotations

from gradwhy.model.findings import Help
from gradwhy.model.words import quoted

NAME = "shared-graph"


def message(variable: str | None) -> str:
    return f"two backward passes go through {quoted(variable, 'one forward pass')}, and the first frees its graph"


def detach_in_one(variable: str | None) -> Help:
    return Help(f"if only one loss should train what computed it, use `{variable or 'tensor'}.detach()` in the other")
