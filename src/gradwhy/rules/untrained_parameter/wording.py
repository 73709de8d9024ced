"""What `run` and `check` both say."""

from __future__ import annotations

from gradwhy.model.findings import Help

NAME = "untrained-parameter"


def train_or_freeze(advice: str) -> list[Help]:
    return [
        Help(f"if it should learn, {advice}", effect="it will then be trained with the rest"),
        Help(
            "if it is meant to stay fixed, freeze it with `.requires_grad_(False)`",
            effect="what is learnt stays the same",
        ),
    ]
