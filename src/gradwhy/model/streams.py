"""Write to standard error only while it is one.

A program may close a descriptor, and its next file then gets that number. No copy of a descriptor is kept, since that
would hold a pipe open. Instead, what a descriptor leads to is compared before each write.
"""

from __future__ import annotations

import functools
import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from os import fstat, get_inheritable, isatty, stat, write  # programs and their tests replace these
from stat import S_ISREG
from typing import Any

_UNUSABLE = (OSError, ValueError, AttributeError, TypeError)
_File = tuple[int, int]
_meant: dict[int, _File | None] = {}  # for the standard outputs, while redirections are followed


def _file_at(descriptor: int) -> _File | None:
    try:
        status = fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _is_inherited(descriptor: int) -> bool:
    """What a parent or `dup2` has put in place is inheritable, and a file that Python has opened is not."""
    try:
        return get_inheritable(descriptor)
    except OSError:
        return False


def _standard_file(descriptor: int) -> _File | None:
    if descriptor in _meant:
        return _meant[descriptor]
    was_open = (sys.__stdout__ if descriptor == 1 else sys.__stderr__) is not None
    return _file_at(descriptor) if was_open and _is_inherited(descriptor) else None


def follow_redirections() -> Callable[[], None]:
    """Note what `os.dup2` makes the standard outputs, until the result is called.

    Nothing else tells a redirection from a file that native code has opened under a free number.
    """
    if _meant:
        return lambda: None
    _meant.update({descriptor: _standard_file(descriptor) for descriptor in (1, 2)})
    original = os.dup2

    @functools.wraps(original)
    def dup2(fd: int, fd2: int, inheritable: bool = True) -> int:
        result = original(fd, fd2, inheritable)
        if fd2 in _meant:
            _meant[fd2] = _file_at(fd2)
        return result

    def stop() -> None:
        _meant.clear()
        if os.dup2 is dup2:
            os.dup2 = original

    dup2.__module__ = "os"  # where pickle looks for it
    os.dup2 = dup2
    return stop


class Descriptor:
    """A descriptor's number, and what it stands for now."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._file = _standard_file(number) if number in (1, 2) else _file_at(number)

    @property
    def is_intact(self) -> bool:
        """Whether it still leads there, or to where the program has redirected it."""
        now = _file_at(self.number)
        if now is None:
            return False
        if self.number not in (1, 2):
            return now == self._file
        if not _is_inherited(self.number):  # a new file may have the inode of a log that was deleted
            return now == self._file and not S_ISREG(fstat(self.number).st_mode)
        return now == self._file or now in _meant.values() or isatty(self.number)  # native code redirects too

    @property
    def is_taken(self) -> bool:
        """Whether another file has its number."""
        return _file_at(self.number) is not None and not self.is_intact


def _number_of(stream: Any) -> int | None:
    try:
        number = stream.fileno()
    except _UNUSABLE:
        return None
    return number if isinstance(number, int) else None


def _has_its_own_file(stream: Any) -> bool:
    """Whether a stream was opened by name, and its descriptor still leads to that file."""
    try:
        status = stat(os.fspath(stream.name))
    except _UNUSABLE:
        return False
    number = _number_of(stream)
    return number is not None and _file_at(number) == (status.st_dev, status.st_ino)


class StandardError:
    """`sys.stderr` as it is now. The program may replace it later, as progress bars and loggers do."""

    def __init__(self) -> None:
        self.stream = sys.stderr
        self._is_pythons = self.stream is sys.__stderr__
        self._encoding = getattr(self.stream, "encoding", None) or "utf-8"
        self._standard = Descriptor(2)
        number = 2 if self._is_pythons else _number_of(self.stream)
        self._own = None if number is None else Descriptor(number)

    def write(self, text: str) -> bool:
        """Whether there was a place for the text."""
        try:
            if not self._is_safe():
                return self._write_to_successor(text)
            if self._is_pythons and os.name == "posix":
                self._write_unbuffered(text)
            else:
                self.stream.write(text)
                self.stream.flush()
        except _UNUSABLE:
            return False
        return True

    def _is_safe(self) -> bool:
        if self.stream is None:  # closed from the start, or switched off
            return self._is_pythons and bool(_meant.get(2)) and self._standard.is_intact
        if self._own is not None and not self._own.is_intact:
            return False
        # A wrapper may pass the text on to the standard error that it replaced.
        return isinstance(self.stream, io.TextIOWrapper | io.StringIO) or not self._standard.is_taken

    def _write_unbuffered(self, text: str) -> None:
        """Text that a failed write left in the stream's buffer would come out later, or change the exit status."""
        with suppress(*_UNUSABLE):  # the program may have closed or detached the stream, and not the descriptor
            self.stream.flush()
        data = text.encode(self._encoding, "backslashreplace")
        while data:
            data = data[write(2, data) :]

    @staticmethod
    def _write_to_successor(text: str) -> bool:
        """Use the file that the program has since made its `sys.stderr`."""
        stream = sys.stderr
        if not (isinstance(stream, io.TextIOWrapper) and _has_its_own_file(stream)):
            return False
        stream.write(text)
        stream.flush()
        return True
