"""What becomes of the gradient that each pass of a trial leaves in a weight, or would if it reached it.

An edit changes what a pass reaches. So the fates are asked as if each pass reached every weight.
"""

from __future__ import annotations

from gradwhy.model.trials import Loss, SeenUpdate
from gradwhy.monitor.trial.roster import Roster
from gradwhy.queries.gradient_fates import GradientFates, Outcome, Use
from gradwhy.trace.events import Cleared, Event, Gap, Graph, Read, Rewritten
from gradwhy.trace.leaves import Leaf, Update

_FURTHEST = 64  # passes, for which a gradient is followed


class TrialFates:
    def __init__(self, roster: Roster, losses: list[Loss]) -> None:
        self._roster, self._losses, self._fates = roster, losses, GradientFates(_FURTHEST)
        self._positions: dict[Outcome, int] = {}
        self._uses: list[tuple[int, Use, frozenset[Leaf]]] = []  # each after a pass, with the weights that it found fed
        self._filled: set[Leaf] = set()
        self._is_unbroken = False  # since the last pass

    def end_pass(self) -> None:
        """The next pass begins, or the program ends."""
        if self._is_unbroken:
            self._losses[-1].then = []
        self._is_unbroken = False

    def observe(self, event: Event) -> None:
        fates, last = self._fates, len(self._losses) - 1
        if isinstance(event, Graph) and last >= 0:
            self._is_unbroken = True
            self._filled.update(event.leaves if event.backward.accumulates else ())
            fates.add_pass(Graph(event.backward, (), (), self._roster.living))
            self._positions |= dict.fromkeys(fates.settled(None)[0], last)
        elif isinstance(event, Update):
            fates.add_update(event._replace(leaves=frozenset(event.optimizer.leaves)) if event.optimizer else event)
            self._uses += [(last, use, event.leaves) for use in fates.settled(None)[1]]
        elif isinstance(event, Gap):
            self._is_unbroken = False
            fates.settled(None)
            fates.pause()
        elif isinstance(event, Cleared) and (event.certain or event.site is None):
            # To be found empty says nothing of a weight that had no gradient.
            fates.add(Cleared(event.leaves if event.certain else event.leaves & self._filled, event.site))
            self._filled -= event.leaves
        elif isinstance(event, Rewritten) or (isinstance(event, Read) and event.purpose in ("use", "clear")):
            fates.add(event._replace(by_hook=False) if isinstance(event, Read) else event)

    def enter(self) -> None:
        """Write all that was seen into the losses."""
        self.end_pass()
        self._fates.settled(None)
        losses, numbers, numbered = self._losses, self._roster.numbers, self._roster.numbered
        for after, use, fed in self._uses:
            if use.update.optimizer is None:
                fed = frozenset().union(*use.sources.values())
            first: dict[int, list[int]] = {weight: [] for weight in numbers(fed)}
            for outcome, leaves in use.sources.items():
                at = self._positions[outcome]
                new = numbers(leaves) - losses[at].used.keys()
                losses[at].used |= dict.fromkeys(new, after)
                for weight in new & losses[at].reaches & first.keys():
                    first[weight].append(at)
            if after >= 0 and (updates := losses[after].then) is not None:
                updates.append(SeenUpdate(numbers(use.update.leaves) if use.update.optimizer else numbers(fed), first))
        for outcome, at in self._positions.items():
            losses[at].used = numbered(dict.fromkeys(outcome.read, at)) | losses[at].used
            losses[at].cleared = numbers(outcome.discarded)
