"""The record that is always on: every backward pass and update, in order, in bounded memory."""

from __future__ import annotations

from collections import deque
from threading import get_ident

from gradwhy.model.facts import Optimizer, Pass, Update
from gradwhy.model.places import Site
from gradwhy.record.torch_api import next_sequence

_LENGTH = 4096

Shape = tuple[Site | None, Site, int]  # the events around an interval, and the nodes made in it


class Ledger:
    def __init__(self) -> None:
        self.events: deque[Pass | Update] = deque(maxlen=_LENGTH)
        self.tick = 0
        self.step = 1
        self.passes = 0
        self.updates = 0
        self.updated = False  # since the last pass
        self.cleared_by: Optimizer | None = None
        self.latest: dict[int, Pass | Update] = {}  # by thread
        self.previous: Pass | Update | None = None  # what came before the last event, in its thread
        self.shape: Shape | None = None  # of the interval that the last pass ended
        self.origins = {get_ident(): next_sequence()}
        self._round: set[Site] = set()  # the passes of this step
        self._finished: set[Site] = set()  # those of them that an update has followed
        self._fresh_start = False

    def restart(self) -> None:
        """A new optimizer after an update begins a new loop, whose first pass repeats no earlier one."""
        self._fresh_start = self.updated

    def add_pass(self, site: Site, retains: bool, creates_graph: bool, accumulates: bool) -> Pass:
        # A step ends when a backward call comes round again after an update, so a GAN's two updates are one step.
        if site in self._finished or self._fresh_start:
            self.step += 1
            self._round.clear()
            self._finished.clear()
            self._fresh_start = False
        self._round.add(site)
        self.tick += 1
        self.passes += 1
        self.updated = False
        thread = get_ident()
        event = Pass(
            self.tick, self.step, self.passes, site, thread, next_sequence(), retains, creates_graph, accumulates
        )
        event.cleared_by = self.cleared_by
        event.root_sequence = event.end_sequence = event.sequence
        self.previous = self.latest.get(thread)
        self.shape = self.shape_of(self.previous, event)
        self.events.append(event)
        self.latest[thread] = event
        return event

    def add_update(self, site: Site, optimizer: Optimizer | None) -> Update:
        self.tick += 1
        if optimizer is not None or not self.updated:  # averaging weights after an update is not another one
            self.updates += 1
        self.updated = True
        self._finished |= self._round
        thread = get_ident()
        sequence = next_sequence()
        event = Update(self.tick, self.step, site, thread, sequence, sequence, optimizer)
        self.previous = self.latest.get(thread)
        self.events.append(event)
        self.latest[thread] = event
        return event

    def shape_of(self, previous: Pass | Update | None, event: Pass | Update) -> Shape:
        if previous is None:
            return None, event.site, event.sequence - self.origins.get(event.thread, 0)
        return previous.site, event.site, event.sequence - previous.end_sequence
