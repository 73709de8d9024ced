"""Standard error as it was when we started; programs replace `sys.stderr`, and pipes close."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from gradwhy.model.streams import StandardError
from gradwhy.report.terminal import Style
from gradwhy.report.text import cells, printable

INTERRUPTED = 130  # the exit status after Ctrl-C


class Console:
    def __init__(self) -> None:
        self._error = StandardError()
        self.style = Style.of(self._error.stream)
        self._status = ""
        self._unsaid = ""  # while standard error was closed; the program may put it back

    def write(self, text: str) -> None:
        text = self._unsaid + f"\r{' ' * cells(self._status)}\r" * bool(self._status) + text
        self._status, self._unsaid = "", "" if self._error.write(text) else text

    def show_status(self, text: str) -> None:
        """A line that the next one replaces. A log gets none."""
        with suppress(OSError, ValueError, AttributeError):
            if self._error.stream.isatty():
                status = f"gradwhy: {printable(text)}"
                room = self.style.width - 1
                while cells(status) > room:  # a line that wraps could not be erased
                    status = f"{status[: len(status) // 2 - 2]}...{status[len(status) // 2 + 2 :]}"
                self.write(status)
                self._status = status

    def say(self, text: str) -> None:
        self.write(self.style.remark(text))


def write_text(text: str) -> None:
    write_output(text.encode(getattr(sys.stdout, "encoding", None) or "utf-8", "backslashreplace"))


def write_output(data: bytes) -> None:
    if sys.stdout is None:  # it was closed from the start
        return
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
