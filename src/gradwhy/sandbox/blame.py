"""Tell what the trial itself has done to a program."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator

from gradwhy.sandbox import real, refusals, trackers
from gradwhy.sandbox.scratch import HOME
from gradwhy.sandbox.view import FILES, MARKS

_HUB_ERRORS = ("OfflineModeIsEnabled", "LocalEntryNotFoundError")
_SIGNS = (refusals.WORDS, *map(os.strerror, (errno.EACCES, errno.ESRCH, errno.ENOSPC)))
_NAME_ERRORS = ("name resolution", "resolve host", "translate host name")


def is_the_trials_doing(errors: Iterable[BaseException]) -> bool:
    """Whether one of an error's causes is a refusal. Native code hands on only the system's words for it."""
    for error in errors:
        is_the_hubs = type(error).__name__ in _HUB_ERRORS or "(OfflineModeIsEnabled)" in str(error)
        if is_the_hubs and trackers.has_closed_the_hub:
            refusals.refuse_offline("asking the Hugging Face Hub for what is not in your cache")
            return True
        if any(sign in str(error) for sign in (*_SIGNS, *_NAME_ERRORS)) and refusals.refused():
            return True
    return False


def overwritten(scratch: str) -> Iterator[str]:
    """The real files of which the trial has versions of its own."""
    tree = os.path.join(os.path.realpath(scratch), HOME, FILES)
    pending = [""] if os.name == "posix" else []
    while pending:
        folder = pending.pop()
        for path in (f"{folder}/{name}" for name in sorted(real.listdir(tree + folder)) if name != MARKS):
            if real.status(path) is not None:
                if os.path.isdir(tree + path):
                    pending.append(path)
                else:
                    yield path
