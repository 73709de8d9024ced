"""Edits that may end a fault, and what running them showed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gradwhy.model.findings import Finding

# How far the losses must stay what they were: throughout, up to the first pass that reaches into an older
# graph or fails, up to the pass before that one, up to the first update, or not at all.
Horizon = Literal["end", "fault", "before-fault", "update", "start"]
Verdict = Literal["verified", "rejected", "inconclusive"]


class Edit(NamedTuple):
    """Replaces characters `start` to `end` of a file's text."""

    path: str
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Candidate:
    idea: str  # once one spelling of an idea is verified, the others are not tried
    title: str
    effect: str  # on learning
    edits: list[Edit]
    horizon: Horizon
    cuts: bool = False  # taking a loss's path to some parameters away is the point of it
    keeps_paths: bool = False  # but if it cuts one to a parameter that this loss trains, that is the author's choice
    on_request: bool = False  # it is a choice that only the author can make
    needs_end: bool = False  # it changes a type, which code after the training may trip over
    fallback: bool = False  # surely keeps the values, but is clumsy: shown only if no neater edit trains the same
    pytorch_advises: bool = False  # tried on the unedited program only, so that the report can say what it does


@dataclass
class Attempt:
    finding: Finding
    repair: Candidate
    verdict: Verdict
    reason: str = ""
    depth: int = 0  # how many repairs were already in place


@dataclass
class VerifiedEdit:
    finding: Finding
    repair: Candidate
    evidence: list[str]


@dataclass
class Proposal:
    """Repairs that were verified together."""

    steps: list[VerifiedEdit]
    edited: dict[str, str]  # the new text of each file or cell
    evidence: list[str]
    remaining: list[Finding]
    on_request: bool
    diff: str = ""


@dataclass
class Repairs:
    """All that `fix` found out."""

    proposals: list[Proposal] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)  # those that did not pass
    chosen: Proposal | None = None
    applied: bool = False
    problems: list[str] = field(default_factory=list)  # bugs of ours, each of which cost some candidates
