"""Order verified repairs by what was measured and by the program's structure, never by the order of finding them."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gradwhy.model.repairs import Candidate
from gradwhy.model.trials import Trial
from gradwhy.repair.judge import Case, Judgement, MapChange
from gradwhy.repair.values_kept import train_alike


class Stage(NamedTuple):
    """One verified edit of several."""

    case: Case
    repair: Candidate
    judgement: Judgement


@dataclass
class Solution:
    """The program after some edits."""

    trial: Trial
    edited: dict[str, str] = field(default_factory=dict)
    stages: list[Stage] = field(default_factory=list)
    given_up: frozenset[tuple[str, str | None]] = frozenset()  # rules and variables without a repair
    has_new_finding: bool = False  # one that remains, and that no crash was hiding
    is_tied: bool = False
    is_unlikely: bool = False  # the program's structure speaks for another edit

    @property
    def on_request(self) -> bool:
        asks = any(stage.repair.on_request or stage.judgement.costs for stage in self.stages)
        return asks or self.has_new_finding or self.is_tied or self.is_unlikely

    @property
    def is_complete(self) -> bool:
        return not self.trial.findings and not self.on_request

    @property
    def change(self) -> MapChange:
        return MapChange(*map(sum, zip(*(stage.judgement.change for stage in self.stages), strict=True)))

    @property
    def rank(self) -> tuple[object, ...]:
        grounds = sum(bool(stage.repair.grounds) for stage in self.stages)
        return self.on_request, len(self.trial.findings), -grounds, self.change


def size_of(originals: Mapping[str, str], edited: Mapping[str, str]) -> int:
    """How many words and signs an edit adds or removes."""
    size = 0
    for path, text in edited.items():
        old, new = originals[path].splitlines(), text.splitlines()
        for tag, start, end, first, last in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            if tag != "equal":
                gone, come = (re.findall(r"\w+|\S", "\n".join(part)) for part in (old[start:end], new[first:last]))
                kept = sum(block.size for block in difflib.SequenceMatcher(None, gone, come).get_matching_blocks())
                size += len(gone) + len(come) - 2 * kept
    return size


def ranked(found: Sequence[Solution], originals: Mapping[str, str]) -> list[Solution]:
    """The solutions worth showing, best first. If nothing tells the best two apart, neither is chosen."""
    kept: list[Solution] = []
    for solution in sorted(found, key=lambda one: (one.rank, size_of(originals, one.edited))):
        is_worse = any(len(other.trial.findings) < len(solution.trial.findings) for other in kept)
        if not is_worse and not any(_are_alike(solution, other) for other in kept):
            kept.append(solution)
    if len(kept) > 1 and not kept[0].on_request and _are_tied(kept[0], kept[1]):
        for solution in kept:
            solution.is_tied = True
    return kept


def _are_tied(one: Solution, other: Solution) -> bool:
    """Where each is right only under an intent of its own, the smaller change says nothing about that intent."""
    ours, theirs = (sum(bool(stage.repair.when) for stage in solution.stages) for solution in (one, other))
    return one.rank == other.rank or (ours == theirs > 0 and one.rank[:-1] == other.rank[:-1])


def _are_alike(one: Solution, other: Solution) -> bool:
    return len(one.trial.findings) >= len(other.trial.findings) and train_alike(one.trial, other.trial)
