"""Edits that may end a fault, and what running them showed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gradwhy.model.findings import Finding

Verdict = Literal["verified", "rejected", "inconclusive"]
# An edit that passed is "offered" if it has costs, and "unfinished" if another fault remains.
TrialOutcome = Literal[Verdict, "offered", "unfinished"]


class Edit(NamedTuple):
    """Replaces characters `start` to `end` of a file's text."""

    path: str
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Candidate:
    """An edit, or with no edits the words for an idea. It says nothing of what it may affect: the judge measures."""

    idea: str  # its spellings are meant to train alike, so one verified spelling is enough
    title: str
    effect: str = ""  # how the edit works; never a claim that only a run could back
    edits: list[Edit] = field(default_factory=list)
    when: str = ""  # the intent under which it is right, as in "if it should learn"
    grounds: str = ""  # the structure of the program that speaks for it
    is_guess: bool = False  # it may not fit the types or the scope, so it is for trials and no help
    on_request: bool = False  # it changes the training on purpose, which only the author can want
    fallback: bool = False  # surely keeps the values, but is clumsy: shown only if no neater edit trains the same
    pytorch_advises: bool = False  # tried on the unedited program only, so that the report can say what it does

    @property
    def wording(self) -> str:
        return f"{self.when}, {self.title}" if self.when else self.title


@dataclass
class Attempt:
    """An edit that a trial did not verify."""

    finding: Finding
    repair: Candidate
    verdict: Verdict
    reason: str = ""
    depth: int = 0  # how many repairs were already in place
    edited: dict[str, str] = field(default_factory=dict)  # with those, if it got past the fault
    diff: str = ""


@dataclass
class VerifiedEdit:
    finding: Finding
    repair: Candidate
    evidence: list[str]
    costs: list[str] = field(default_factory=list)  # what it changes beyond the fault


@dataclass
class Proposal:
    """Repairs that were verified together."""

    steps: list[VerifiedEdit]
    edited: dict[str, str]  # the new text of each file or cell
    evidence: list[str]
    remaining: list[Finding]
    on_request: bool
    untried: list[str] = field(default_factory=list)  # what its last trial did not cover
    is_sound: bool = True  # that trial was clean, or ran to the program's end
    diff: str = ""


class TrialVerdict(NamedTuple):
    number: int
    title: str
    verdict: TrialOutcome
    reason: str


@dataclass
class Repairs:
    """All that `fix` found out."""

    proposals: list[Proposal] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    trials: list[TrialVerdict] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # the titles of edits for which no trial was left
    chosen: Proposal | None = None
    applied: bool = False
    problems: list[str] = field(default_factory=list)  # bugs of ours, each of which cost some candidates


WANTS_GUESSES = ContextVar("wants_guesses", default=True)


@contextmanager
def without_guesses() -> Iterator[None]:
    """Spare the work on ideas that are only guesses, for a caller that makes only helps."""
    token = WANTS_GUESSES.set(False)
    try:
        yield
    finally:
        WANTS_GUESSES.reset(token)
