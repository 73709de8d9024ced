"""The part of a tally that still holds. All of a trial's does, but a running program may have moved on."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from gradwhy.queries.gradient_map.tally import RECENT, Call, Fate, Tally, Treatment
from gradwhy.trace.events import History
from gradwhy.trace.leaves import CallMode, LayerCall, Leaf, Optimizer, Pass
from gradwhy.trace.places import Site

_PAUSE = 8  # updates that a backward call may sit out, beyond twice its longest pause
Fates = list[tuple[Call, Fate]]


class Story(NamedTuple):
    """What holds of one leaf. Each list of fates has the newest first."""

    leaf: Leaf
    reached: Fates
    received: Fates
    useful: Fates
    spoilt: Fates
    is_past: bool  # it has not been used of late, and this is how it fared when it was
    holders: list[Optimizer]  # the user's own before a framework's wrappers
    retired: list[Optimizer]  # these hold it, and have stopped stepping while its gradients go on
    treatments: list[tuple[Optimizer, Treatment]]


class Present:
    def __init__(self, tally: Tally, history: History, optimizers: Sequence[Optimizer], last_only: bool) -> None:
        """`last_only`: of all backward calls, only the last counts as running."""
        self.tally, self.history, self.optimizers = tally, history, optimizers
        self.measured = sorted((call for call in tally.calls.values() if call.passes), key=lambda c: c.backward.tick)
        self.calls = self.measured
        if not tally.in_trial and self.measured:
            last, running = self.measured[-1], _still_running(history)
            others = [] if last_only else self.measured[:-1]
            self.calls = [*(c for c in others if c.backward.site in running and c.chapter == last.chapter), last]
        self.since = 0 if tally.in_trial else min((call.began_after for call in self.calls), default=0)
        self._idle: dict[object, bool] = {}

    def layer_call(self, leaf: Leaf, mode: CallMode) -> LayerCall | None:
        call = leaf.calls.get(mode)
        return call if call and call.tick >= self.since else None

    def story_of(self, leaf: Leaf) -> Story:
        in_trial = self.tally.in_trial
        pairs = ((call, call.fates[leaf]) for call in self.measured if leaf in call.fates)
        ever = sorted(pairs, key=lambda pair: -pair[1].tick)
        reached = ever if in_trial else [(c, fate) for c, fate in ever if c in self.calls and fate.reached == c.passes]
        is_past = bool(ever) and not reached and not self._ran_in_vain(leaf)
        reached = ever[:1] if is_past else reached

        def having(what: str) -> Fates:
            return [(call, fate) for call, fate in reached if self.tally.is_recent(getattr(fate, what), fate.reached)]

        retired = [] if in_trial else [one for one in leaf.optimizers if self._has_stopped(one, reached, is_past)]
        holders = sorted((one for one in leaf.optimizers if one not in retired), key=lambda one: one.site is None)
        treated = [(one, known[leaf]) for one in holders if leaf in (known := self.tally.treatments.get(one, {}))]
        return Story(
            leaf, reached, having("received"), having("useful"), having("spoilt"), is_past, holders, retired, treated
        )

    def _ran_in_vain(self, leaf: Leaf) -> bool:
        """Whether its module took part in the latest forward passes."""
        last = self.calls[-1].backward.tick
        ran = any(self.since <= call.tick < last for call in leaf.calls.values())
        return ran or any(leaf in call.left_out for call in self.calls)

    def _has_stopped(self, optimizer: Optimizer, fates: Fates, is_past: bool) -> bool:
        if optimizer.last_update is None or not fates:
            return False
        sites, until = frozenset(call.backward.site for call, _ in fates), fates[0][1].tick if is_past else None
        if (optimizer, sites, until) not in self._idle:
            runs = [0]  # of passes, between its steps
            for event in self.history.events:
                if isinstance(event, Pass):
                    runs[-1] += event.site in sites and (until is None or event.tick <= until)
                elif event.optimizer is optimizer:
                    runs.append(0)
            self._idle[optimizer, sites, until] = runs[-1] > RECENT + 2 * max(runs[:-1], default=0)
        return self._idle[optimizer, sites, until]


def _still_running(history: History) -> set[Site]:
    """The backward calls that have not paused for long, by their own habits."""
    runs: dict[Site, list[int]] = {}
    updates = 0
    for event in history.events:
        if isinstance(event, Pass):
            runs.setdefault(event.site, []).append(updates)
        else:
            updates += 1
    pauses = {site: max((b - a for a, b in pairwise(times)), default=0) for site, times in runs.items()}
    return {site for site, times in runs.items() if updates - times[-1] <= _PAUSE + 2 * pauses[site]}
