"""What ends a command early: a wrong call, with one clear line and status 2, or the limit of `--steps`."""

from __future__ import annotations

from collections.abc import Iterable


class UsageError(Exception):
    """The call cannot be carried out; the message names the cause."""


class Enough(BaseException):
    """Unwinds the program after `--steps` updates, so that its `finally` blocks run."""


def unknown_name(kind: str, name: str, known: Iterable[str], where: str = "") -> UsageError:
    import difflib

    choices = list(known)
    nearest = difflib.get_close_matches(name, choices, n=1, cutoff=0.5)
    hint = f"did you mean `{nearest[0]}`?" if nearest else f"choose from {', '.join(choices)}"
    return UsageError(f"unknown {kind} `{name}`{where}; {hint}")
