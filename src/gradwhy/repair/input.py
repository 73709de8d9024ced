"""Give every trial the same standard input. It is read only as far as a program asks for it."""

from __future__ import annotations

import io
import os
import sys
import tempfile
from typing import Any, NamedTuple


class PipedInput(NamedTuple):
    """Two descriptors that trials inherit."""

    pipe: int
    copy: int  # a file without a name, with all that has been read from the pipe

    @classmethod
    def of_this_process(cls) -> PipedInput | None:
        """None for a terminal, at which nobody could type the same again for each trial."""
        try:
            if os.name != "posix" or os.isatty(0):
                return None
            with tempfile.TemporaryFile() as copy:
                return cls(os.dup(0), os.dup(copy.fileno()))
        except OSError:
            return None

    def close(self) -> None:
        for descriptor in self:
            os.close(descriptor)


class Replay(io.RawIOBase):
    """A trial's standard input."""

    def __init__(self, piped: PipedInput | None) -> None:
        self._piped, self._position = piped, 0
        self.was_missed = False

    def install(self) -> None:
        encoding, errors = getattr(sys.stdin, "encoding", None), getattr(sys.stdin, "errors", None)
        sys.stdin = io.TextIOWrapper(io.BufferedReader(self), encoding, errors)

    @property
    def name(self) -> str:
        return "<stdin>"

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def readinto(self, buffer: Any) -> int:
        if self._piped is None:
            self.was_missed = True
            return 0
        data = os.pread(self._piped.copy, len(buffer), self._position)
        if not data:
            data = os.read(self._piped.pipe, len(buffer))
            os.pwrite(self._piped.copy, data, self._position)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
