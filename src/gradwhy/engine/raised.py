"""The autograd errors that a program has raised, and may yet catch."""

from __future__ import annotations

import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import NamedTuple

from gradwhy.model.evidence import Diagnosis
from gradwhy.model.findings import Raised
from gradwhy.report.text import place, short_path
from gradwhy.source.ownership import is_users
from gradwhy.trace.places import Frame, Site, cell_of

_EXPLANATIONS_A_SITE = 3  # a program that keeps catching an error must not keep paying for its diagnosis
_KEPT = 8
_LONGEST_MESSAGE = 2000


def described(error: BaseException, masked: Callable[[str], str] = str) -> Raised:
    """An error as a report has it. `masked` takes out of its words what no report may hold."""
    frame = innermost_place(traceback.walk_tb(error.__traceback__))
    if isinstance(error, SyntaxError) and error.filename and error.lineno and is_users(error.filename):
        frame = Frame(error.filename, error.lineno)
    try:
        message = masked(str(error))[:_LONGEST_MESSAGE]
    except Exception:
        message = ""
    if frame is None:
        return Raised(type(error).__name__, message)
    file, cell = cell_of(frame.file)
    return Raised(type(error).__name__, message, short_path(file), frame.line, cell, place(frame))


def innermost_place(stack: Iterable[tuple[FrameType, int]]) -> Frame | None:
    """The last line of the user's, in a stack that begins with the outermost frame."""
    places = [Frame(frame.f_code.co_filename, line) for frame, line in stack]
    return next((one for one in reversed(places) if is_users(one.file)), None)


class _Raised(NamedTuple):
    identity: tuple[int, type, str]  # holding the exception would keep its graph alive
    site: Site
    causes: list[Diagnosis]
    passes: int


class RaisedErrors:
    def __init__(self) -> None:
        self._raised: list[_Raised] = []
        self._counts: Counter[Site] = Counter()

    def note(self, error: BaseException, site: Site, passes: int, diagnose: Callable[[], list[Diagnosis]]) -> None:
        self._counts[site] += 1
        known = [raised.causes for raised in self._raised if raised.site is site]
        causes = known[-1] if known and self._counts[site] > _EXPLANATIONS_A_SITE else diagnose()
        self._raised = [*self._raised[-_KEPT:], _Raised(_identity_of(error), site, causes, passes)]

    def causes_of(self, error: BaseException) -> list[Diagnosis]:
        identity = _identity_of(error)
        return next((raised.causes for raised in reversed(self._raised) if raised.identity == identity), [])

    def causes_in_pass(self, number: int) -> list[Diagnosis]:
        """The causes of the last error, if this pass raised it."""
        return self._raised[-1].causes if self._raised and self._raised[-1].passes == number else []

    def take_over(self, other: RaisedErrors) -> None:
        self._raised += other._raised

    def forget(self) -> None:
        self._raised.clear()


def _identity_of(error: BaseException) -> tuple[int, type, str]:
    """A later error may get the address of one that was caught."""
    return id(error), type(error), next((word for word in error.args if type(word) is str), "")


def chain_of(error: BaseException) -> Iterator[BaseException]:
    """An error and those it was raised from; frameworks wrap what they catch."""
    pending, seen = [error], set()
    for link in pending:
        if id(link) not in seen:
            seen.add(id(link))
            yield link
            pending += [
                other
                for other in (link.__cause__, link.__context__, *getattr(link, "exceptions", ()))
                if isinstance(other, BaseException)
            ]
