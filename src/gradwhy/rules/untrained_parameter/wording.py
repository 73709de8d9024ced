"""What `run` and `check` both say."""

from __future__ import annotations

from gradwhy.model.findings import Help

NAME = "untrained-parameter"


FREEZE = Help("if it is meant to stay fixed, freeze it with `.requires_grad_(False)`")


def train(advice: str) -> Help:
    return Help(f"if it should learn, {advice}")
