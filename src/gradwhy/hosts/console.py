"""Standard error as it was when we started; programs replace `sys.stderr`, and pipes close."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from gradwhy.report.terminal import Style
from gradwhy.report.text import cells, printable

INTERRUPTED = 130  # the exit status after Ctrl-C


class Console:
    def __init__(self) -> None:
        self._stream = sys.stderr
        self.style = Style.of(self._stream)
        self._status = ""

    def write(self, text: str) -> None:
        with suppress(OSError, ValueError, AttributeError):
            self._stream.write(f"\r{' ' * cells(self._status)}\r" * bool(self._status) + text)
            self._status = ""
            self._stream.flush()

    def show_status(self, text: str) -> None:
        """A line that the next one replaces. A log gets none."""
        with suppress(OSError, ValueError, AttributeError):
            if self._stream.isatty():
                status = f"gradwhy: {printable(text)}"
                room = self.style.width - 1
                while cells(status) > room:  # a line that wraps could not be erased
                    status = f"{status[: len(status) // 2 - 2]}...{status[len(status) // 2 + 2 :]}"
                self.write(status)
                self._status = status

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
