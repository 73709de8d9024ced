"""What `run` and `check` both say."""

from __future__ import annotations

from gradwhy.model.findings import Help
from gradwhy.model.words import quoted

NAME = "shared-graph"

AGAIN = Help("run the forward pass again after the update", effect="the second loss then sees the new weights")


def message(variable: str | None) -> str:
    return f"two backward passes go through {quoted(variable, 'one forward pass')}, and the first frees its graph"


def detach_in_one(variable: str | None) -> Help:
    return Help(f"if only one loss should train what computed it, detach {quoted(variable, 'it')} in the other")
