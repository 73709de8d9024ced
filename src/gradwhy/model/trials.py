"""What one contained run of a program showed. It crosses a process boundary, so it is plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from gradwhy.model.evidence import Diagnosis
from gradwhy.model.findings import Finding, Summary
from gradwhy.model.gradient_map import GradientMap
from gradwhy.model.places import Stack

Ending = Literal["finished", "enough", "failed", "timeout", "lost"]


@dataclass(slots=True)
class Loss:
    """One backward pass, measured before it ran. Parameters go by keys that survive an edit."""

    stack: Stack
    step: int
    updates: int  # before it
    value: float
    size: int
    reaches: frozenset[str]  # the parameters in optimizers that it leads to
    reaches_back: bool  # into a graph older than the last update, or than the last pass of the same call
    paths: dict[str, float]  # how many lead to each of those parameters
    serves: frozenset[str] = frozenset()  # what the next updates are there to change


@dataclass
class Trial:
    ending: Ending
    error: str = ""
    diagnoses: list[Diagnosis] = field(default_factory=list)
    summary: Summary = field(default_factory=Summary)
    progress: int = 0  # updates, or their stand-in where none is seen
    losses: list[Loss] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)  # the user's files that it ran
    refusals: list[str] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)  # of parameters, by key
    gradient_map: GradientMap | None = None
    disturbed: bool = False  # a pass failed that extra passes had gone before

    @property
    def findings(self) -> list[Finding]:
        return [diagnosis.finding for diagnosis in self.diagnoses]

    @property
    def crashed(self) -> bool:
        return self.ending == "failed"
