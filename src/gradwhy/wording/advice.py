"""The help in words for a state or a total that one round hands to the next."""

from __future__ import annotations

from gradwhy.model.findings import Help
from gradwhy.model.words import quoted

TRUNCATED = "gradients then stop at the start of each step"
CONSTANTS = "what is stored is then a constant to later steps"
NEW_WEIGHTS = "it is then computed with the newest weights"
ONCE = "a backward pass then leaves out the terms of earlier ones"


def detach_state(variable: str | None) -> Help:
    return Help(
        f"call `.detach()` on each tensor of {quoted(variable, 'the state')} between two steps", effect=TRUNCATED
    )


def detach_stored(name: str) -> Help:
    return Help(f"call `.detach()` on what is stored as {name}", effect=CONSTANTS)


def reset_total(variable: str | None) -> Help:
    return Help(f"start {quoted(variable, 'the total')} afresh once it has been backpropagated", effect=ONCE)


def accumulated_message(name: str) -> str:
    return f"{name} still contains terms that were already backpropagated"
