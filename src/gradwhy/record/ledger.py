"""The record that is always on: every backward pass and update, in order, in bounded memory."""

from __future__ import annotations

from collections import deque

from gradwhy.hooks import clock
from gradwhy.hooks.clock import date, here
from gradwhy.hooks.torch_api import next_number
from gradwhy.trace.leaves import Leaf, Optimizer, Pass, Update
from gradwhy.trace.places import Site

_LENGTH = 4096
_MOST_THREADS = 256
_NO_LEAVES: frozenset[Leaf] = frozenset()
_make = tuple.__new__  # skips the constructor in Python, for an event in every step

Shape = tuple[Site | None, Site, int]  # the events around an interval, and the nodes made in it


class LedgerRow:
    """An event, and what the recorder learns of it afterwards."""

    __slots__ = ("end_number", "end_sequence", "event", "inspected", "shape", "written")

    def __init__(self, event: Pass | Update, number: int, shape: Shape) -> None:
        self.event = event
        self.shape = shape  # of the interval that it ends in its thread
        self.end_number, self.end_sequence = number, event.sequence  # `create_graph=True` makes nodes during the pass
        self.inspected = False
        self.written: set[Leaf] | None = None  # by an update by hand

    def finish(self) -> None:
        self.end_number, self.end_sequence = next_number(), clock.now()

    def completed(self) -> Pass | Update:
        event = self.event
        return event._replace(leaves=frozenset(self.written)) if self.written and isinstance(event, Update) else event


class Ledger:
    def __init__(self) -> None:
        self.rows: deque[LedgerRow] = deque(maxlen=_LENGTH)
        self.tick = 0
        self.step = 1
        self.passes = 0
        self.updates = 0
        self.updated = False  # since the last pass
        self.cleared_by: Optimizer | None = None
        self.latest: dict[int, LedgerRow] = {}  # by thread
        self.previous: LedgerRow | None = None  # what came before the last event, in its thread
        self.origins = {here.line.thread: next_number()}
        self._round: set[Site] = set()  # the passes of this step
        self._finished: set[Site] = set()  # those of them that an update has followed
        self._fresh_start = False

    def restart(self) -> None:
        """Note a new optimizer or cell. After an update it begins a new loop, whose first pass repeats no other."""
        self._fresh_start = self.updated

    def add_pass(
        self, site: Site, root: int | None, retains: bool, creates_graph: bool, accumulates: bool, in_closure: bool
    ) -> tuple[Pass, LedgerRow]:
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
        line, number = here.line, next_number()
        sequence = date(line, number)
        event = _make(
            Pass,
            (
                self.tick, self.step, self.passes, site, line.thread, sequence, sequence if root is None else root,
                retains, creates_graph, accumulates, in_closure, self.cleared_by, 1,
            ),
        )  # fmt: skip
        return event, self._append(event, number)

    def add_update(self, site: Site, optimizer: Optimizer | None, leaves: frozenset[Leaf] = _NO_LEAVES) -> Update:
        self.tick += 1
        if optimizer is not None or not self.updated:  # averaging weights after an update is not another one
            self.updates += 1
        self.updated = True
        self._finished |= self._round
        line, number = here.line, next_number()
        event = _make(Update, (self.tick, self.step, site, line.thread, date(line, number), optimizer, leaves, 1))
        self._append(event, number)
        return event

    def _append(self, event: Pass | Update, number: int) -> LedgerRow:
        thread = event.thread
        previous = self.previous = self.latest.get(thread)
        if previous is None and len(self.latest) >= _MOST_THREADS:
            self.latest.pop(min(list(self.latest.values()), key=lambda row: row.event.tick).event.thread, None)
        opener, since = (previous.event.site, previous.end_number) if previous else (None, self.origins.get(thread, 0))
        row = self.latest[thread] = LedgerRow(event, number, (opener, event.site, number - since))
        self.rows.append(row)
        return row

    @property
    def own_latest(self) -> LedgerRow | None:
        return self.latest.get(here.line.thread)

    def skip_our_nodes(self) -> None:
        """After we have made some. Or the next step would look like one of another shape."""
        if (row := self.own_latest) is not None:
            row.end_number = next_number()

    def is_shared(self) -> bool:
        """Whether another thread that has trained is still alive."""
        return any(map(clock.is_another, list(self.latest)))

    def add_inner_write(self, site: Site) -> Update:
        """A write to an input, as an attack makes several in a step. It is no update of the training."""
        counted = self.updates, self.updated, set(self._finished)
        event = self.add_update(site, None)
        self.updates, self.updated, self._finished = counted
        return event

    def merge_with_writes(self, since: int) -> None:
        """Count no update for writes since this tick, which were an optimizer's own after its closure."""
        last = self.own_latest
        if last and isinstance(last.event, Update) and last.event.optimizer is None and last.event.tick > since:
            was_counted = self.previous is not None and isinstance(self.previous.event, Pass)
            self.updates -= was_counted

    def of_this_thread(self) -> list[LedgerRow]:
        thread = here.line.thread
        return [row for row in list(self.rows) if row.event.thread == thread]
