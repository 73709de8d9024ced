"""Have the Linux kernel deny writes outside the scratch folder, whatever code attempts them."""

from __future__ import annotations

import contextlib
import os
import stat
import struct
import sys
from typing import Any

from gradwhy.sandbox import real

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_ALL_THREADS = 1 << 3
_NO_NEW_PRIVILEGES = 38
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
_CHANGE_FOLDERS = sum(1 << bit for bit in range(4, 14))  # remove, make, and move between folders
_OLDEST = 3  # earlier versions let `truncate` through


def _library() -> Any:
    import ctypes

    return ctypes.CDLL(None)


def _call(library: Any, *arguments: int | bytes | None) -> int:
    import ctypes

    return int(library.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))


def available() -> bool:
    if sys.platform != "linux":
        return False
    try:
        return _call(_library(), _CREATE_RULESET, None, 0, _ASK_VERSION) >= _OLDEST
    except (ImportError, OSError):
        return False


def restrict(scratch: str) -> bool:
    """Whether the kernel agreed to restrict this process and its children for good."""
    if sys.platform != "linux" or not available():
        return False
    library = _library()
    writing = _WRITE_FILE | _TRUNCATE
    everything = writing | _CHANGE_FOLDERS
    ruleset = _call(library, _CREATE_RULESET, struct.pack("=Q", everything), 8, 0)
    if ruleset < 0:
        return False

    def allow(descriptor: int, rights: int) -> None:
        _call(library, _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)

    try:
        for folder, rights in ((scratch, everything), ("/dev/shm", everything), ("/dev", writing), ("/proc", writing)):
            with contextlib.suppress(OSError):
                descriptor = real.open_descriptor(folder, os.O_PATH)
                allow(descriptor, rights)
                os.close(descriptor)
        for descriptor in (1, 2):  # `/dev/stdout` may lead to a file
            with contextlib.suppress(OSError):
                if stat.S_ISREG(os.fstat(descriptor).st_mode):
                    allow(descriptor, writing)
        library.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        return any(_call(library, _RESTRICT_SELF, ruleset, flags) == 0 for flags in (_ALL_THREADS, 0))
    finally:
        os.close(ruleset)
