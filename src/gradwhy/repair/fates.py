"""Which passes of a trial each update is fed by, and whether it is the update that they are there for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradwhy.model.trials import Loss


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
    claimed: dict[int, int] = {}  # the first pass of another call that reaches a weight, once this one had its update
    had_update = False
    for position in range(at, max(own.used.values(), default=at) + 1):
        later = losses[position]
        if had_update and later.stack != own.stack and later.accumulates:
            claimed = dict.fromkeys(later.reaches, position) | claimed
        had_update |= any(not own.reaches.isdisjoint(update.fed) for update in later.then or ())
    leaked = frozenset(weight for weight, position in claimed.items() if position <= own.used.get(weight, -1))
    return Fates(frozenset(own.used) - leaked, leaked, own.cleared)


def updated_after(losses: Sequence[Loss], at: int) -> frozenset[int]:
    """The weights that are updated between a pass and the next, or would be if they had a gradient."""
    return frozenset().union(*(update.held for update in losses[at].then or ()))


class Feeding(NamedTuple):
    """One update of one weight."""

    after: int  # the position of the last pass before it
    passes: tuple[int, ...]  # those whose gradients it is the first to use


def feedings(losses: Sequence[Loss], start: int) -> dict[int, list[Feeding]]:
    """The updates of each weight, from the pass at `start` for as long as the steps were inspected."""
    found: dict[int, list[Feeding]] = defaultdict(list)
    for at in followed(losses, start):
        for update in losses[at].then or ():
            for weight, passes in update.fed.items():
                found[weight].append(Feeding(at, tuple(one for one in passes if one >= start)))
    return found


def followed(losses: Sequence[Loss], start: int) -> Iterator[int]:
    for at in range(start, len(losses)):
        if losses[at].then is None:
            return
        yield at
