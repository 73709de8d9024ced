"""The passes and updates of the followed path, numbered as the recorder would."""

from __future__ import annotations

from collections.abc import Sequence

from gradwhy.symbolic.certainty import times_of
from gradwhy.symbolic.facts import Facts
from gradwhy.symbolic.graph import Action, PassAction
from gradwhy.trace.leaves import Pass, Update
from gradwhy.trace.places import Site


class Ledger:
    """As in a run, a step ends when a backward call comes round again after an update."""

    def __init__(self, facts: Facts, actions: Sequence[Action]) -> None:
        self._facts, self._events = facts, facts.events
        self.passes: dict[Action, Pass] = {}
        self.updates: dict[Action, Update] = {}  # without the later writes of an update by hand
        self.began_after = {1: 0}  # for each step, the tick of the last pass before it
        self._step, self._last_pass = 1, 0
        self._round: dict[Site, int] = {}  # the passes of this step, each with how many it stands for
        self._finished: dict[Site, int] = {}  # those of them that an update has followed
        for action, times in times_of(actions).items():
            if isinstance(action, PassAction):
                self._add_pass(action, times)
            else:
                self._add_update(action, times)

    def _add_pass(self, action: PassAction, times: int) -> None:
        facts, site = self._facts, self._facts.site(action.at)
        if site in self._finished:
            self._step += self._finished[site]
            self._round, self._finished, self.began_after[self._step] = {}, {}, self._last_pass
        self._round[site], self._last_pass = times, len(self._events) + 1
        self.passes[action] = Pass(
            tick=self._last_pass,
            step=self._step,
            number=len(self.passes) + 1,
            site=site,
            thread=0,
            sequence=action.time,
            root_sequence=action.root.time if action.root else action.time,
            retains=action.retains,
            creates_graph=action.creates_graph,
            accumulates=action.accumulates,
            in_closure=any(made.loop.calls_a_closure for made in action.rounds),
            cleared_by=facts.optimizers.get(action.optimizer) if action.optimizer else None,
            times=times,
        )
        self._events.append(self.passes[action])
        if action.accumulates:
            for leaf in map(facts.leaf, action.leaves):
                leaf.got_gradient = True

    def _add_update(self, action: Action, times: int) -> None:
        facts, events = self._facts, self._events
        optimizer = facts.optimizers.get(action.optimizer) if action.optimizer else None
        leaves, last = frozenset(map(facts.leaf, action.leaves)), events[-1] if events else None
        if optimizer is None and isinstance(last, Update) and last.optimizer is None:
            update = events[-1] = last._replace(leaves=last.leaves | leaves)
        else:
            update = Update(
                len(events) + 1, self._step, facts.site(action.at), 0, action.time, optimizer, leaves, times
            )
            events.append(update)
            self.updates[action] = update
            self._finished.update(self._round)
            self._round.clear()
        if optimizer is not None:
            optimizer.updates, optimizer.last_update = optimizer.updates + times, update
        for leaf in leaves:
            if optimizer is None:
                leaf.last_write = update
            if action.is_silent:
                leaf.silent_update = update
