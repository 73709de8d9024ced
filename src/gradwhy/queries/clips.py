"""Whether an update uses the gradients that a call has clipped."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gradwhy.trace.events import Cleared, Graph, OfOneGradient, Read
from gradwhy.trace.leaves import Leaf, Optimizer, Update
from gradwhy.trace.places import Site, Stack
from gradwhy.trace.procedure import Clipped, Unscaled

Reason = Literal["nothing", "before-backward", "after-update", "other", "scaled"]
_MERELY_MEASURES = 1e4  # a limit from here on is there for the norm that the call returns
_TOO_TIGHT = 0.005  # a limit without the scale; above it, the program may have multiplied it by the scale


class MissedClip(NamedTuple):
    """A call that did nothing for the present update, or that acted on scaled gradients."""

    reason: Reason
    clip: Clipped
    given: frozenset[Leaf]
    unclipped: frozenset[Leaf]  # of the update's
    scale: float | None


@dataclass(eq=False, repr=False)
class _Attempt:
    """The calls by one line between two passes or updates."""

    clip: Clipped
    given: set[Leaf] = field(default_factory=set)
    fresh: set[Leaf] = field(default_factory=set)  # their gradients were there, and no update had used them
    spent: set[Leaf] = field(default_factory=set)  # one had
    scale: float | None = None


class Clips:
    def __init__(self) -> None:
        self.effective: set[Stack] = set()
        self._attempts: dict[Stack, _Attempt] = {}  # the latest
        self._pending: dict[Leaf, _Attempt] = {}  # whose gradients are as it left them
        self._empty: set[Leaf] = set()
        self._used: set[Leaf] = set()
        self._updated: dict[Optimizer, int] = {}  # at which tick

    def pause(self) -> None:
        for notes in (self._attempts, self._pending, self._empty, self._used, self._updated):
            notes.clear()

    def add_pass(self, graph: Graph) -> None:
        self._empty -= graph.leaves
        self._used -= graph.leaves

    def follow(self, event: OfOneGradient) -> None:
        if isinstance(event, Clipped):
            self._add(event)
        elif isinstance(event, Unscaled) and event.leaf in self._pending:
            self._pending[event.leaf].scale = event.scale
        elif isinstance(event, Cleared) and (event.certain or event.site is None):
            self._clear(event.leaves)
        elif isinstance(event, Cleared):
            self._set_by_hand(event.leaves)
        elif isinstance(event, Read) and event.leaf is not None and event.purpose == "clear":
            self._clear(frozenset([event.leaf]))
        elif isinstance(event, Read) and event.leaf is not None and event.purpose in ("use", "change"):
            self._note_use(event.leaf, event.site)

    def _add(self, clip: Clipped) -> None:
        attempt = self._attempts.get(clip.site.stack)
        if attempt is None or attempt.clip.tick != clip.tick:
            attempt = self._attempts[clip.site.stack] = _Attempt(clip)
        if clip.leaf is not None:
            attempt.given.add(clip.leaf)
            if clip.has_gradient and clip.leaf not in self._empty:
                (attempt.spent if clip.leaf in self._used else attempt.fresh).add(clip.leaf)
                self._pending[clip.leaf] = attempt

    def _clear(self, leaves: frozenset[Leaf]) -> None:
        self._empty |= leaves
        for leaf in leaves:
            self._pending.pop(leaf, None)

    def _set_by_hand(self, leaves: frozenset[Leaf]) -> None:
        self._empty -= leaves
        self._used -= leaves

    def _note_use(self, leaf: Leaf, site: Site) -> None:
        """The program may take a clipped gradient elsewhere itself, or fill a cleared one."""
        attempt = self._pending.get(leaf)
        if attempt is not None and attempt.scale is None and site.frame.line != attempt.clip.site.frame.line:
            self.effective.add(attempt.clip.site.stack)
        self._empty.discard(leaf)

    def judge(self, update: Update) -> list[MissedClip]:
        if update.optimizer is None:
            return []
        since, self._updated[update.optimizer] = self._updated.get(update.optimizer, -1), update.tick
        acted = {self._pending[leaf] for leaf in update.leaves if leaf in self._pending}
        unclipped = frozenset(leaf for leaf in update.leaves if leaf not in self._pending)
        self._pending = {leaf: attempt for leaf, attempt in self._pending.items() if leaf not in update.leaves}
        self._used |= update.leaves
        self.effective |= {attempt.clip.site.stack for attempt in acted}
        missed = []
        for attempt in self._attempts.values():
            limit = attempt.clip.limit
            if attempt.clip.tick >= since and limit and limit < _MERELY_MEASURES:
                if reason := _reason(attempt, limit, attempt in acted, unclipped, bool(acted)):
                    missed.append(MissedClip(reason, attempt.clip, frozenset(attempt.given), unclipped, attempt.scale))
        return missed


def _reason(attempt: _Attempt, limit: float, acted: bool, unclipped: frozenset[Leaf], any_acted: bool) -> Reason | None:
    if acted:
        return "scaled" if attempt.scale and limit / attempt.scale < _TOO_TIGHT < limit else None
    if not unclipped or not attempt.fresh.isdisjoint(unclipped):  # it may be for a first pass, as SAM has one
        return None
    if not attempt.given:
        return "nothing"
    if not attempt.given.isdisjoint(unclipped):
        return "before-backward" if attempt.spent.isdisjoint(unclipped) else "after-update"
    return None if any_acted else "other"
