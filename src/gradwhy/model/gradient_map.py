"""Which term of which loss trains which parameter. Plain data, as it crosses process boundaries."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from gradwhy.trace.measurements import Norm
from gradwhy.trace.places import Frame

State = Literal["trained", "frozen", "no-gradient", "zero-gradient", "not-updated"]
STARVED: tuple[State, ...] = ("frozen", "no-gradient", "zero-gradient")  # the states without a gradient to learn from


class Cause(NamedTuple):
    """The line behind a state, and one phrase that says what it does."""

    frame: Frame
    message: str

    @property
    def file(self) -> str:
        return self.frame.file

    @property
    def line(self) -> int:
        return self.frame.line

    def __str__(self) -> str:
        return self.message


class Term(NamedTuple):
    """A summand of a loss."""

    name: str  # unique in its map
    frame: Frame
    backward: Frame
    summands: int = 1  # the results of one line count as one term
    constant: bool = False
    cause: Cause | None = None  # of a constant
    values: tuple[tuple[int, float], ...] = ()  # by step, where it was read; before any weight that it is given


class Reach(NamedTuple):
    """How far back a gradient goes in a recurrence."""

    reached: int
    time_steps: int
    cut: Cause | None = None


class Parameter(NamedTuple):
    name: str
    elements: int
    state: State
    cause: Cause | None
    gradients: Mapping[str, Norm]  # by term, for those with a path to it
    norm: Norm = None  # of what the whole loss gave it, in the last measured pass that did
    changed: int = 0  # weights that were seen to change
    updated_by: str = ""
    remark: str = ""
    reach: Reach | None = None
    move: tuple[float, float] | None = None  # the norm of its last measured update, and its own before that
    dead: tuple[int, int] | None = None  # its units that have had no gradient of late, and all its units


class GradientMap(NamedTuple):
    terms: tuple[Term, ...]
    parameters: tuple[Parameter, ...]
    passes: int
    updates: int
    notes: tuple[str, ...] = ()  # what was not seen

    def weights(self, *states: State) -> int:
        """How many weights are in these states, or in any."""
        return sum(row.elements for row in self.parameters if not states or row.state in states)
