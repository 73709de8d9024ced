"""What ends work early: a wrong call, with one clear line and status 2, the limit of `--steps`, or a bug of ours."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple


class UsageError(Exception):
    """The call cannot be carried out; the message names the cause."""


class Enough(BaseException):
    """Unwinds the program after `--steps` updates, so that its `finally` blocks run."""


class UpdateLimit(NamedTuple):
    """`--steps`. `reached` is called outside our guard, so that it may raise to stop the program."""

    updates: float = math.inf
    reached: Callable[[], None] = lambda: None


def our_bug(error: Exception) -> str:
    """One line's words for an exception in our own code. Under `GRADWHY_DEBUG`, its traceback is printed too."""
    if os.environ.get("GRADWHY_DEBUG"):
        import traceback

        from gradwhy.model.streams import StandardError

        StandardError().write("".join(traceback.format_exception(error)))
    return f"a bug in gradwhy ({type(error).__name__}: {' '.join(str(error).split())})"


def unknown_name(kind: str, name: str, known: Iterable[str], where: str = "") -> UsageError:
    import difflib

    choices = list(known)
    nearest = difflib.get_close_matches(name, choices, n=1, cutoff=0.5)
    hint = f"did you mean `{nearest[0]}`?" if nearest else f"choose from {', '.join(choices)}"
    return UsageError(f"unknown {kind} `{name}`{where}; {hint}")
