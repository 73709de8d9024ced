"""One time for the nodes of all threads.

Autograd *numbers* nodes in each thread from 0. A thread's offset turns its numbers into *sequence* numbers, and is
raised whenever the thread takes over from another. In a program with one thread, the two are the same.
"""

from __future__ import annotations

import threading
import weakref
from bisect import bisect_right
from functools import partial
from itertools import count

from gradwhy.hooks.torch_api import next_number

_OFFSETS_KEPT = 8192
_serials = count()
_living: dict[int, weakref.ref[_Life]] = {}  # by thread


class Timeline:
    """A thread's own. Unlike the system's id of a thread, it is never handed to another."""

    __slots__ = ("_offsets", "_starts", "offset", "thread")

    def __init__(self) -> None:
        self.thread, self.offset = next(_serials), 0
        self._starts, self._offsets = [0], [0]

    def shift(self, number: int, offset: int) -> None:
        if len(self._starts) > 2 * _OFFSETS_KEPT:
            del self._starts[:_OFFSETS_KEPT], self._offsets[:_OFFSETS_KEPT]
        self._starts.append(number)
        self._offsets.append(offset)
        self.offset = offset

    def sequence_of(self, number: int) -> int:
        """Of a node that this thread has made."""
        return number + (self.offset and self._offsets[max(0, bisect_right(self._starts, number) - 1)])


class _Life:
    """It ends with its thread."""


class _Local(threading.local):
    def __init__(self) -> None:
        self.line, self._life = Timeline(), _Life()
        _living[self.line.thread] = weakref.ref(self._life, partial(_living.pop, self.line.thread))


here = _Local()
has_offsets = False
_last: Timeline | None = None  # on which a number was last dated
_latest = 0  # no sequence number below it is still to be given


def date(line: Timeline, number: int, made: int = 0) -> int:
    """The sequence number for the present number of a thread. `made` is 1 if a node has just taken that."""
    global _last, _latest, has_offsets
    if line is not _last:
        _last = line
        if number + line.offset < _latest:
            line.shift(number, _latest - number)
            has_offsets = True
    sequence = number + line.offset
    _latest = sequence + made
    return sequence


def now() -> int:
    """The sequence number that this thread's next node would get."""
    return date(here.line, next_number())


def is_another(thread: int) -> bool:
    """Whether this is not the present thread, and has not ended."""
    return thread != here.line.thread and thread in _living


def reserve(until: int) -> None:
    """Keep the sequence numbers below this one for nodes that an unwatched thread has made."""
    global _last, _latest
    _last, _latest = None, max(_latest, until)
