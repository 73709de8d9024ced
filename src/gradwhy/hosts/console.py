"""Standard error as it was when we started; programs replace `sys.stderr`, and pipes close."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from gradwhy.report.terminal import Style

INTERRUPTED = 130  # the exit status after Ctrl-C


class Console:
    def __init__(self) -> None:
        self._stream = sys.stderr
        self.style = Style.of(self._stream)

    def write(self, text: str) -> None:
        with suppress(OSError, ValueError, AttributeError):
            self._stream.write(text)
            self._stream.flush()

    def say(self, text: str) -> None:
        self.write(self.style.remark(text))


def write_text(text: str) -> None:
    write_output(text.encode(sys.stdout.encoding or "utf-8", "backslashreplace"))


def write_output(data: bytes) -> None:
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
