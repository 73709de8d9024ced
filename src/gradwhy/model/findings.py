"""What gradwhy concludes. Every report format renders these."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, get_args

from gradwhy.model.pictures import Picture
from gradwhy.trace.places import Frame, Stack
from gradwhy.trace.probes import Dependence, Outcome

UNEXPLAINED = "unexplained"  # an autograd crash that fits no rule

_LINE = re.compile(r"(?!\Z)([^\r\n]*)(?:\r\n|\r|\n|\Z)")

# The roles of the labels that stand on a backward call, and on an update.
PASS_ROLES = ("freed", "entered", "needed", "backward", "leak", "retained")
UPDATE_ROLES = ("update", "earlier-update", "cleared")

Severity = Literal["error", "warning"]
Verdict = Literal["faults", "clean", "unchecked", "unfinished"]


@dataclass(frozen=True)
class Label:
    """One event of the story, at the place where it happened."""

    role: str
    frame: Frame
    text: str
    step: int | None = None
    stack: Stack = ()


class Replacement(NamedTuple):
    """Whole lines of a file, and what is to stand there. Positions count characters from 1; the end is exclusive."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int
    text: str
    old_text: str

    @property
    def old_lines(self) -> list[str]:
        return _LINE.findall(self.old_text)

    @property
    def new_lines(self) -> list[str]:
        return _LINE.findall(self.text)


@dataclass(frozen=True)
class Help:
    """Nothing in it has been tried."""

    text: str
    code: str = ""  # the new lines of its edits
    effect: str = ""  # why the change suggests itself, and how it works
    edits: tuple[Replacement, ...] = ()


@dataclass
class Finding:
    rule: str
    severity: Severity
    message: str
    cause: Frame
    variable: str | None = None
    count: int = 1
    labels: list[Label] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    helps: list[Help] = field(default_factory=list)
    evidence: dict[str, Any] = field(default_factory=dict)
    ranks: list[int] = field(default_factory=list)  # of a job with several processes
    picture: Picture | None = field(default=None, repr=False, compare=False)
    framework_call: Frame | None = field(default=None, repr=False)  # the real cause, where a method stands in for it
    dependence: Dependence | None = field(default=None, repr=False, compare=False)  # only for a page

    @property
    def key(self) -> tuple[str, str, int]:
        """The rule and the line to blame. One cause is one finding."""
        return self.rule, self.cause.file, self.cause.line

    def label(self, role: str) -> Label | None:
        return next((label for label in self.labels if label.role == role), None)


@dataclass(frozen=True)
class ParameterRow:
    name: str
    shape: tuple[int, ...]
    gets_gradients: bool
    gets_updated: bool
    updated_by: list[str]


@dataclass(frozen=True)
class Raised:
    """An error that ended the program, at the innermost line of the user's."""

    type: str
    message: str
    file: str | None = None
    line: int | None = None
    cell: int | None = None
    place: str = ""  # those three, as a report spells them


@dataclass(frozen=True)
class LossChange:
    first: float
    last: float
    last_step: int
    place: str = ""  # of its backward call, if there are others


@dataclass
class Summary:
    """What a run checked, and what it could not."""

    steps: int = 0
    passes: int = 0
    updates: int = 0
    inspected_passes: int = 0
    graph_nodes: int = 0
    suppressed: int = 0
    recording_failed: bool = False
    blind_spots: list[str] = field(default_factory=list)
    parameters: list[ParameterRow] = field(default_factory=list)  # gathered only for a page
    weights: int = 0  # the frozen ones, and those whose values were compared
    weights_changed: int = 0
    weights_frozen: int = 0
    weights_idle: int = 0  # in tensors that are not frozen, and of which no value changed
    weights_unread: int = 0
    weights_estimated: bool = False  # `weights_changed` comes from a sample
    weights_compared_in: int | None = None  # the step of the last comparison, if updates followed it
    parameters_not_finite: int = 0  # among those that were updated, when the training ended
    weights_learning: int = 0  # those that changed and had a gradient other than zero
    weights_stopped: int = 0  # that did so too, but which a finding shows to learn nothing by the end
    inspected_steps: int = 0
    loss: LossChange | None = None
    probes: dict[str, Outcome] = field(default_factory=dict)  # for each test of the model that applied
    notes: list[str] = field(default_factory=list)  # what is true, and no fault
    verdict: Verdict = "unfinished"
    exception: Raised | None = None
    unchecked: list[str] = field(default_factory=list)  # why the run cannot be called clean
    updates_needed: dict[str, int] = field(default_factory=dict)  # by each rule that is on

    @property
    def learns_nothing(self) -> bool:
        return bool(self.weights) and not (self.weights_learning or self.weights_unread)

    def absorb(self, other: Summary) -> None:
        """Count another stretch of training too."""
        if other.steps > self.steps:
            self.loss = other.loss and replace(other.loss, last_step=other.loss.last_step + self.steps)
        self.steps += other.steps
        self.inspected_steps += other.inspected_steps
        self.passes += other.passes
        self.updates += other.updates
        self.inspected_passes += other.inspected_passes
        self.parameters_not_finite = max(self.parameters_not_finite, other.parameters_not_finite)
        if (other.weights_learning, other.weights) > (self.weights_learning, self.weights):
            vars(self).update((key, value) for key, value in vars(other).items() if key.startswith("weights"))
        self.graph_nodes = max(self.graph_nodes, other.graph_nodes)
        self.take_doubts_of(other)

    def take_doubts_of(self, other: Summary) -> None:
        """Add what could not be checked there."""
        self.recording_failed |= other.recording_failed
        for test, outcome in other.probes.items():
            self.probes[test] = max(outcome, self.probes.get(test, outcome), key=get_args(Outcome).index)
        self.updates_needed = other.updates_needed | self.updates_needed
        for name in ("blind_spots", "notes", "unchecked"):
            setattr(self, name, list(dict.fromkeys([*getattr(self, name), *getattr(other, name)])))
