"""What the trial was refused. It is kept in a file, so that child processes and the supervisor add to it."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Callable
from typing import NoReturn

from gradwhy.model.trials import Refusal
from gradwhy.sandbox import real

WORDS = "a gradwhy trial does not allow"

_path: str | None = None


class _OfflineError(PermissionError, ConnectionRefusedError):
    """Of both kinds, as a client of the trial's own server may try again until that is up."""


def keep_in(folder: str) -> None:
    global _path
    _path = os.path.join(folder, "refusals")


def refuse(action: str, code: int = errno.EACCES) -> OSError:
    """The error to raise. The refusal is noted too, as the program may swallow it."""
    return OSError(code, note(Refusal(action)))


def refuse_offline(action: str) -> OSError:
    """The same for what `--no-offline` allows."""
    return _OfflineError(errno.EACCES, note(Refusal(action, True)))


def note(refusal: Refusal) -> str:
    """Returns the words for its error."""
    action = " ".join(refusal.action.split())
    if _path is not None:
        with contextlib.suppress(OSError), real.open(_path, "a", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(f"{refusal.is_offline:d}{action}\n")
    return f"{WORDS} {action}"


def refusing(action: str) -> Callable[..., NoReturn]:
    """What to put in place of a function that a trial may not call."""

    def call(*arguments: object, **options: object) -> NoReturn:
        raise refuse(action)

    return call


def refused() -> list[Refusal]:
    """What the trial and its children were refused, the latest first."""
    if _path is None or real.status(_path) is None:
        return []
    with real.open(_path, encoding="utf-8") as stream:
        return [Refusal(line[1:], line[0] == "1") for line in dict.fromkeys(reversed(stream.read().splitlines()))]
