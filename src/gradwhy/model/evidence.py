"""What a rule has established. It crosses process boundaries, so it holds places and names, never a graph or a tree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from enum import Enum, auto
from typing import Literal, NamedTuple

from gradwhy.model.findings import Finding, Label
from gradwhy.trace.frozen import Frozen
from gradwhy.trace.places import Frame, Site, Stack
from gradwhy.trace.probes import Test


class Occurrence(NamedTuple):
    """Where and when something ran."""

    frame: Frame  # the place to show
    stack: Stack = ()
    step: int | None = None

    @classmethod
    def at(cls, site: Site, step: int | None = None, frame: Frame | None = None) -> Occurrence:
        return cls(frame or site.frame, site.stack, step)

    def label(self, role: str, text: str) -> Label:
        return Label(role, self.frame, text, self.step, self.stack)


def calls_to(occurrence: Occurrence | None) -> Stack:
    """The calls that led to an occurrence, or at least its own frame. Empty for None."""
    return (occurrence.stack or (occurrence.frame,)) if occurrence else ()


def labelled(occurrence: Occurrence | None, role: str, text: str) -> list[Label]:
    """A label for an occurrence that may not have been recorded."""
    return [occurrence.label(role, text)] if occurrence else []


class Role(NamedTuple):
    """What a tensor does in a loss, by the structure of the graph."""

    is_trained: bool = True  # the update that the loss is for changes weights which computed it
    is_only_path: bool = False  # some term reaches such weights through it alone
    is_advantage: bool = False  # it only weights a log-probability
    is_compared: bool = False  # with a new result of the same weights

    @property
    def is_constant(self) -> bool:
        return self.is_advantage or not self.is_trained


class AllowedChanges(NamedTuple):
    """What a finding is about. Only that may change when it is repaired."""

    call: Stack | None = None  # whose pass goes through a graph that it should not; its loss may get another value
    truncates: bool = False  # that graph is an earlier step's, and no gradient is meant to reach it
    is_recurrent: bool = False  # and it is of a state that comes from the one before, so it may have a learnt start
    may_be_constant: bool = False  # the loss compares the old tensor with a new one, so it may be meant to stay
    leak: Stack | None = None  # the call whose gradients reach an update that is not its own
    adds_gradients: bool = False  # some do not arrive, or are not used
    changes_values: bool = False  # no repair can keep the first loss
    keeps_learning: bool = False  # it is about time and memory alone
    keeps_first_loss: bool = False  # nearly, though it `changes_values`
    may_show_last: bool = False  # after the last update, so a trial has to run as far as the original
    test: Test | None = None  # the probe that has to pass afterwards
    bad_step: int = 0  # in which values went bad; a trial shows nothing unless it gets past it

    @classmethod
    def of_all(cls, each: Sequence[AllowedChanges]) -> AllowedChanges:
        """Those of the first of several findings, widened by what the others allow."""
        return each[0]._replace(
            is_recurrent=any(allowed_changes.is_recurrent for allowed_changes in each),
            may_be_constant=any(
                allowed_changes.may_be_constant or allowed_changes.truncates for allowed_changes in each
            ),
            adds_gradients=any(allowed_changes.adds_gradients for allowed_changes in each),
        )


# "open": before the end, the program may yet do otherwise. "note": true, but no fault of the user's, or not yet.
Standing = Literal["sure", "open", "note"]


class Evidence(Frozen):
    """The base of each rule's own evidence, which it makes a frozen dataclass."""

    _: KW_ONLY
    order: int = 0  # among the findings that one event brings
    is_static: bool = False  # `check` has shown it from the source, so nothing in it was counted or weighed
    lies_ahead: bool = False  # it did not cause the present crash, but the same pass would have met it next
    standing: Standing = "sure"

    @property
    def subject(self) -> str | None:
        """The object at fault, where one line of a class may be at fault for several."""
        return None

    @property
    def variety(self) -> object:
        """What a revision may change, and the repairs depend on."""
        return None

    @property
    def not_learning(self) -> frozenset[int]:
        """The serials of leaves that it shows to learn nothing by now, though they may have changed."""
        return frozenset()

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges()


class Revision(NamedTuple):
    """Newer numbers for a finding that has been reported."""

    before: Evidence
    after: Evidence


class Aftermath(Enum):
    """What `fix` makes of a rule's findings, when it compares a program before and after an edit."""

    HIDES_OTHERS = auto()  # as a crash does, so the faults that appear once it is repaired are not the edit's doing
    DISGUISES_CRASH = auto()  # on the variable of a crash, it is the same fault without the error
    LEFT_BY_BAD_EDITS = auto()  # no repair may end with a new one
    LEFT_BY_GOOD_EDITS = auto()  # a new one counts against no edit, and is repaired last


class Figure(NamedTuple):
    """How a rule's findings are drawn."""

    # The arrow at fault, as the roles of two labels and its words. The first whose roles a finding has is drawn.
    arrows: tuple[tuple[str, str, str], ...] = ()
    across_steps: bool = False  # each step gets a column, and the arrow at fault leads from one into the next
    made_beforehand: bool = False  # the old tensor stands in a column before the first step


class Diagnosis(NamedTuple):
    """A finding, with what the engine and `fix` need to know of its rule."""

    finding: Finding
    evidence: Evidence | None = None  # None where no rule's `repairs` can be asked
    supersedes: frozenset[str] = frozenset()
    aftermath: frozenset[Aftermath] = frozenset()
    unsought: bool = False  # a crash that only rules which were not selected could have explained

    @property
    def standing(self) -> Standing:
        return self.evidence.standing if self.evidence else "sure"
