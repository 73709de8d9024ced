"""What the trial was refused. It is kept in a file, so that child processes add to it."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from typing import NoReturn

from gradwhy.sandbox import real

_path: str | None = None


def keep_in(folder: str) -> None:
    global _path
    _path = os.path.join(folder, "refusals")


def refuse(action: str) -> PermissionError:
    """The error to raise. The refusal is noted too, as the program may swallow it."""
    action = " ".join(action.split())
    if _path is not None:
        with real.open(_path, "a", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(action + "\n")
    return PermissionError(errno.EACCES, f"a gradwhy trial does not allow {action}")


def refusing(action: str) -> Callable[..., NoReturn]:
    """What to put in place of a function that a trial may not call."""

    def call(*arguments: object, **options: object) -> NoReturn:
        raise refuse(action)

    return call


def refused() -> list[str]:
    """What this trial and its children were refused, as phrases such as "running `rm -rf out`"."""
    if _path is None or real.status(_path) is None:
        return []
    with real.open(_path, encoding="utf-8") as stream:
        return list(dict.fromkeys(stream.read().splitlines()))
