"""What one contained run of a program showed. It crosses a process boundary, so it is plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gradwhy.model.evidence import Diagnosis
from gradwhy.model.findings import Finding, Summary
from gradwhy.model.gradient_map import GradientMap
from gradwhy.trace.places import Frame, Stack

LOOKUP = "looking up a host name"  # which libraries do unasked, and do without
Ending = Literal["finished", "enough", "failed", "timeout", "lost"]


class Weight(NamedTuple):
    """A parameter, by what survives an edit. Elsewhere it goes by its position in `Trial.weights`."""

    name: str
    shape: tuple[int, ...]
    made: Frame | None


class Routes(NamedTuple):
    """How a term reaches the weights."""

    paths: Mapping[int, float]  # how many lead to each
    fresh: Mapping[int, float]  # those of them that enter no older graph
    weighting: frozenset[int] = frozenset()  # reached, besides, through what only weights a log-probability
    behind: frozenset[int] = frozenset()  # reached through an older graph


class TrialTerm(NamedTuple):
    """The summands of a loss that one place computes."""

    name: str
    stack: Stack
    operation: str
    routes: Routes
    is_old: bool = False  # all of it lies in an older graph
    norms: Mapping[int, float] | None = None  # of the gradients that it gives, where those were measured


class SeenUpdate(NamedTuple):
    held: frozenset[int]  # the weights that it would update, if they had a gradient
    fed: Mapping[int, Sequence[int]]  # those that had one, each with the passes whose gradients it is the first to use


@dataclass(slots=True)
class Loss:
    """One backward pass."""

    stack: Stack
    step: int
    updates: int  # before it
    value: float
    size: int
    reaches: frozenset[int]
    reaches_back: bool  # into a graph older than the last update, or than the last pass of the same call
    accumulates: bool = True
    weights: Mapping[int, float] | None = None  # the norm of each, before it ran
    draws: int | None = None  # stands for the state of the generators; None where the graph has noise of its own
    precisions: frozenset[str] = frozenset()  # the types that it computes in
    on_accelerator: bool = False
    # Only where the step was inspected:
    terms: tuple[TrialTerm, ...] = ()
    norms: Mapping[int, float] | None = None  # of the gradients, if it ran to its end
    then: list[SeenUpdate] | None = None  # until the next pass
    # What became of its gradient in each weight, or would have:
    used: dict[int, int] = field(default_factory=dict)  # with the position of the last pass before that
    cleared: frozenset[int] = frozenset()


class Refusal(NamedTuple):
    action: str  # such as "connecting to 127.0.0.1:5432"
    is_offline: bool = False  # `--no-offline` allows it

    @property
    def words(self) -> str:
        return self.action + "; --no-offline allows that" * self.is_offline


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
    set_aside: list[Diagnosis] = field(default_factory=list)  # mere notes, some only as the trial was cut short
    refusals: list[Refusal] = field(default_factory=list)  # the latest first
    gaps: list[str] = field(default_factory=list)  # the blind spots that only a trial has
    was_refused: bool = False  # the latest has ended the program
    wanted_input: bool = False  # it read standard input, and there was none to give
    is_explained: bool = False  # a finding accounts for the error
    failed_at: Stack = ()
    weights: list[Weight] = field(default_factory=list)
    gradient_map: GradientMap | None = None
    disturbed: bool = False  # a pass failed that extra passes had gone before

    @property
    def findings(self) -> list[Finding]:
        return [diagnosis.finding for diagnosis in self.diagnoses]

    @property
    def crashed(self) -> bool:
        return self.ending == "failed"
