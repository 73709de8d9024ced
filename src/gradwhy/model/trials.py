"""What one contained run of a program showed. It crosses a process boundary, so it is plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from gradwhy.model.findings import Finding, Summary
from gradwhy.model.places import Stack

Ending = Literal["finished", "enough", "failed", "timeout", "lost"]


@dataclass(frozen=True)
class Weight:
    """A parameter that an optimizer holds, known across runs by where it was made."""

    made: Stack
    shape: tuple[int, ...]
    name: str


@dataclass
class Loss:
    """One backward pass, measured before it ran."""

    stack: Stack
    step: int
    updates: int  # before it
    value: float
    size: int
    reaches: frozenset[int]  # positions in `Trial.weights`
    reaches_back: bool  # into a graph that is older than the last pass of the same call
    serves: frozenset[int] = frozenset()  # what the next updates change


@dataclass
class Trial:
    ending: Ending
    error: str = ""
    findings: list[Finding] = field(default_factory=list)
    summary: Summary = field(default_factory=Summary)
    losses: list[Loss] = field(default_factory=list)
    weights: list[Weight] = field(default_factory=list)
    checksums: dict[int, float] = field(default_factory=dict)  # of all weights, by step; 0 is the program's end
    seeds: list[int] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)  # the user's files that it ran
    refusals: list[str] = field(default_factory=list)

    @property
    def crashed(self) -> bool:
        return self.ending == "failed"
