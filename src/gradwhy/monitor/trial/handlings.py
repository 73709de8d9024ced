"""Note, in a trial, what the program does with its gradients between one pass and the next."""

from __future__ import annotations

from typing import Literal

from gradwhy.model.trials import Handling, Loss
from gradwhy.monitor.trial.roster import Roster
from gradwhy.trace.events import Cleared, End, Event, Gap, Read, Rewritten
from gradwhy.trace.leaves import Leaf, Update


class Handlings:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._loss: Loss | None = None
        self._seen: list[tuple[Literal["clear", "read", "update"], set[Leaf], set[Leaf]]] = []
        self._by_hand: set[Leaf] = set()
        self._filled: frozenset[int] = frozenset()  # the weights that have a gradient

    def follow(self, loss: Loss | None) -> None:
        """Close the account of the last pass, and open this one's."""
        numbers = self._roster.numbers
        if self._loss is not None:
            self._loss.then = [Handling(kind, numbers(leaves), numbers(fed)) for kind, leaves, fed in self._seen]
        self._loss, self._seen = loss, []
        self._filled |= loss.reaches if loss and loss.accumulates else frozenset()

    def observe(self, event: Event) -> None:
        if isinstance(event, Gap | End):
            self._loss = None if isinstance(event, Gap) else self._loss
            self.follow(None)
        elif isinstance(event, Update):
            self._by_hand = set()
            held = set(event.optimizer.leaves) if event.optimizer else set()
            self._seen.append(("update", held, set(event.leaves) if event.optimizer else self._by_hand))
        elif isinstance(event, Rewritten):
            if event.leaf.gradient_reads:  # else it is a copy or an average, which uses no gradient
                self._by_hand.add(event.leaf)
        elif isinstance(event, Cleared):
            if event.certain:
                self._add("clear", set(event.leaves))
            elif event.site is None:  # they were found empty, which says nothing of one that had no gradient
                self._add("clear", {leaf for leaf in event.leaves if self._roster.numbers([leaf]) & self._filled})
        elif isinstance(event, Read) and event.leaf is not None and event.purpose in ("use", "clear"):
            self._add("read" if event.purpose == "use" else "clear", {event.leaf})

    def _add(self, kind: Literal["clear", "read"], leaves: set[Leaf]) -> None:
        if kind == "clear":
            self._filled -= self._roster.numbers(leaves)
        if self._seen and self._seen[-1][0] == kind:
            self._seen[-1][1].update(leaves)
        else:
            self._seen.append((kind, leaves, set()))
