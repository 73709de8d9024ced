"""Tell what the trial itself has done to a program."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator

from gradwhy.model.trials import LOOKUP, Refusal
from gradwhy.sandbox import real, refusals, trackers
from gradwhy.sandbox.scratch import HOME
from gradwhy.sandbox.view import FILES, MARKS

_HUB_ERRORS = ("OfflineModeIsEnabled", "LocalEntryNotFoundError")
_NAME_ERRORS = ("name resolution", "resolve host", "translate host name", "service not known")


def is_the_trials_doing(errors: Iterable[BaseException]) -> bool:
    """Whether one of an error's causes is a refusal. If so, that is noted as the latest."""
    refused = refusals.refused()
    for error in errors:
        text = " ".join(str(error).split())
        if trackers.has_closed_the_hub and (type(error).__name__ in _HUB_ERRORS or "(OfflineModeIsEnabled)" in text):
            cause: Refusal | None = Refusal("asking the Hugging Face Hub for what is not in your cache", True)
        else:
            cause = next((one for one in refused if f"{refusals.WORDS} {one.action}" in text), None)
        if cause := cause or _by_native_words(error, text, refused):
            refusals.note(cause)
            return True
    return False


def _by_native_words(error: BaseException, text: str, refused: list[Refusal]) -> Refusal | None:
    """Native code hands on only the system's words for the number that it got."""
    if any(words in text for words in _NAME_ERRORS):
        return next((one for one in refused if one.action == LOOKUP), None)
    latest = next((one for one in refused if one.action != LOOKUP), None)
    if latest is None or (latest.is_offline and getattr(error, "filename", None)):  # a real file was denied
        return None
    return latest if any(os.strerror(code) in text for code in (errno.EACCES, errno.ESRCH, errno.ENOSPC)) else None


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
