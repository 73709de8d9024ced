"""Have the Linux kernel deny writes outside a trial's own folders, and signals to other processes."""

from __future__ import annotations

import contextlib
import glob
import os
import stat
import struct
import sys
from collections.abc import Iterable

from gradwhy.sandbox import kernel

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_ALL_THREADS = 1 << 3
_WRITING = 1 << 1 | 1 << 14  # write and truncate
_EVERYTHING = _WRITING | sum(1 << bit for bit in range(4, 14))  # remove, make, and move between folders
_OWN_SIGNALS = 1 << 1
_OLDEST = 3  # earlier versions let `truncate` through
SCOPES_SIGNALS = 6  # the first version that does


def restrict(folders: Iterable[str]) -> int:
    """Leave this process and its children only these folders to change. The version that agreed to it, or 0."""
    if sys.platform != "linux":
        return 0
    with contextlib.suppress(OSError):
        version = kernel.call(_CREATE_RULESET, None, 0, _ASK_VERSION)
        if version >= _OLDEST and kernel.forgo_new_privileges():
            _restrict(folders, _OWN_SIGNALS if version >= SCOPES_SIGNALS else 0)
            return version
    return 0


def _restrict(folders: Iterable[str], scopes: int) -> None:
    attributes = struct.pack("=3Q", _EVERYTHING, 0, scopes)
    ruleset = kernel.call(_CREATE_RULESET, attributes, len(attributes), 0)

    def allow(path: str, rights: int) -> None:
        descriptor = os.open(path, os.O_PATH)
        try:
            kernel.call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        finally:
            os.close(descriptor)

    try:
        for folder in folders:
            allow(folder, _EVERYTHING)
        # One by one, as a rule for `/dev` would cover `/dev/shm`. `/dev/stdout` may lead to a file.
        for path in ("/proc", *set(glob.glob("/dev/*")) - {"/dev/shm", "/dev/mqueue", "/dev/hugepages", "/dev/stdin"}):
            with contextlib.suppress(OSError):
                if not stat.S_ISBLK(os.stat(path).st_mode):
                    allow(path, _WRITING)
        try:
            kernel.call(_RESTRICT_SELF, ruleset, _ALL_THREADS)
        except OSError:
            kernel.call(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
