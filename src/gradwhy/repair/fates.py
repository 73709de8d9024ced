"""What becomes of the gradient that a pass leaves in a weight, or would if it reached it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradwhy.model.trials import Loss

_FURTHEST = 64  # passes that are looked ahead


class Fates(NamedTuple):
    """A weight that is in none of these has no known fate."""

    used: frozenset[int]
    leaked: frozenset[int]  # used only after this loss had had its update, with another loss that is the weight's own
    cleared: frozenset[int]

    @property
    def known(self) -> frozenset[int]:
        return self.used | self.leaked | self.cleared


def fates_of(losses: Sequence[Loss], at: int) -> Fates:
    own = losses[at]
    if not own.accumulates:  # the program itself gets these gradients
        return Fates(own.reaches, frozenset(), frozenset())
    used: set[int] = set()
    leaked: set[int] = set()
    cleared: set[int] = set()
    claimed: set[int] = set()
    had_update = False
    for later in losses[at : at + _FURTHEST]:
        if had_update and later.stack != own.stack and later.accumulates:
            claimed |= later.reaches
        for handling in later.then or ():
            open_ = handling.weights - used - leaked - cleared
            if handling.kind == "clear":
                cleared |= open_
            else:
                used, leaked = used | (open_ - claimed), leaked | (open_ & claimed)
                had_update |= not own.reaches.isdisjoint(handling.fed)
        if later.then is None or (later.step > own.step + 1 and own.reaches <= used | leaked | cleared):
            break
    return Fates(frozenset(used), frozenset(leaked), frozenset(cleared))


def updated_after(losses: Sequence[Loss], at: int) -> frozenset[int]:
    """The weights that are updated between a pass and the next, or would be if they had a gradient."""
    return frozenset().union(*(one.weights | one.fed for one in losses[at].then or () if one.kind == "update"))


class Feeding(NamedTuple):
    """One update of one weight."""

    after: int  # the position of the last pass before it
    passes: tuple[int, ...]  # those whose gradients it is the first to use


def feedings(losses: Sequence[Loss], start: int) -> dict[int, list[Feeding]]:
    """The updates of each weight, from the pass at `start` for as long as the steps were inspected."""
    found: dict[int, list[Feeding]] = defaultdict(list)
    pending: dict[int, list[int]] = defaultdict(list)
    for at in followed(losses, start):
        for weight in losses[at].reaches if losses[at].accumulates else ():
            pending[weight].append(at)
        for handling in losses[at].then or ():
            for weight in handling.weights if handling.kind == "clear" else handling.fed:
                passes = tuple(pending.pop(weight, ()))
                if handling.kind == "update":
                    found[weight].append(Feeding(at, passes))
    return found


def followed(losses: Sequence[Loss], start: int) -> Iterator[int]:
    for at in range(start, len(losses)):
        if losses[at].then is None:
            return
        yield at
