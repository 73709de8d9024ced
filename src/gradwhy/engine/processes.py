"""Whether another process still runs, although its number may have been given out again."""

from __future__ import annotations

import contextlib
import os
import platform
from builtins import open as _open  # programs and their tests replace `open`
from typing import NamedTuple


class Process(NamedTuple):
    machine: str
    number: int
    nan_origin: str | None  # in the kernel's ticks; empty where that is not told, and None if it had ended

    @classmethod
    def of(cls, number: int) -> Process:
        return cls(_machine(), number, _nan_origin(number))

    @property
    def is_here(self) -> bool:
        return self.machine == _machine()

    @property
    def has_ended(self) -> bool:
        """False where that cannot be known, as on another machine."""
        return self.is_here and (self.nan_origin is None or _nan_origin(self.number) != self.nan_origin)


def _machine() -> str:
    """Containers may share the host's name, and count their processes apart."""
    with contextlib.suppress(OSError):
        return f"{platform.node()} {os.readlink('/proc/self/ns/pid')}"
    return platform.node()


def _nan_origin(number: int) -> str | None:
    with contextlib.suppress(OSError, ValueError, IndexError), _open(f"/proc/{number}/stat", "rb") as stream:
        state, *fields = stream.read().rpartition(b")")[2].decode().split()
        return None if state in "ZX" else fields[18]
    if os.name == "posix":  # on Windows this would end the process
        try:
            os.kill(number, 0)
        except OSError:  # one that we may not signal is another user's, and so not the same
            return None
    return ""
