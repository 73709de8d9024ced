"""Tell which graphs are still alive, without keeping any alive."""

from __future__ import annotations

import sys
import weakref
from collections import deque
from collections.abc import Hashable, Sequence

from gradwhy.hooks import torch_api
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.saved import SavedTensors
from gradwhy.hooks.torch_api import AutogradNode
from gradwhy.monitor.outlet import Outlet
from gradwhy.monitor.windows import Windows
from gradwhy.observe.walks import Mark, Walk
from gradwhy.record.ledger import Shape
from gradwhy.record.records import Records
from gradwhy.trace.events import Surplus
from gradwhy.trace.facts import Node, RetainedGraphs
from gradwhy.trace.leaves import Pass
from gradwhy.trace.recording import Need

CANARY_EVERY = 8  # passes
_CANARY_KEY = "gradwhy-canary"
_MARKS_KEPT = 2048
_MOST_SHAPES = 4096
_MOST_WEIGHINGS = 6  # each searches the heap
_PILE = 4  # results, from which on a pile is weighed
_SECOND_LOOK = 9  # surpluses; by then, their graphs are enough to report


class Lifetimes:
    def __init__(self, records: Records, guard: Guard, windows: Windows, outlet: Outlet) -> None:
        self._records, self._guard, self._windows, self._outlet = records, guard, windows, outlet
        self.wanted = Need.LIFETIMES in records.needs
        self._marks: deque[tuple[Pass, weakref.ref[Mark], weakref.ref[Mark]]] = deque(maxlen=_MARKS_KEPT)
        self._canaries: deque[weakref.ref[Mark]] = deque(maxlen=2)
        self.usual: set[Hashable] = set()  # for each two events, the shape with the fewest nodes between them
        self._fewest: dict[Hashable, tuple[tuple[Shape, bool] | None, int]] = {}  # with the step that last had the two
        self._surpluses, self._surpluses_due = 0, 2
        self._has_seen_a_pile = False  # in the last census
        self.retained_graphs: list[RetainedGraphs] = []
        self._weighings: set[tuple[int, int]] = set()

    def install(self, saved: SavedTensors) -> None:
        self._saved, self._records.stamps.piled_up = saved, self._weigh_the_pile

    def note_unusual(self, shape: tuple[Shape, bool]) -> None:
        """More nodes than usual, or a rare call, may be a validation that keeps its graphs."""
        (opener, closer, nodes), retains = shape
        key, step = (opener, closer, retains), self._records.ledger.step
        fewest, last = self._fewest.get(key, (None, None))
        if last is None:
            self._fewest |= {key: (None, step)} if len(self._fewest) < _MOST_SHAPES else {}
        elif fewest is None and step > last + 1:
            self._fewest[key] = None, step
            self._note_surplus()
        elif fewest is None or nodes < fewest[0][2]:
            self.usual.discard(fewest)
            self.usual.add(shape)
            self._fewest[key] = shape, step
        else:
            self._note_surplus()

    def _note_surplus(self) -> None:
        """Each look searches the heap, so they come ever more rarely; more so if there is nothing to see."""
        if self.wanted:
            self._surpluses += 1
            if self._surpluses == self._surpluses_due:
                self._has_seen_a_pile = False
                if not torch_api.inside_transform():
                    self._guard.attempt(self._outlet.emit, Surplus())
                self._surpluses_due = max(_SECOND_LOOK, 2 * self._surpluses) * (1 if self._has_seen_a_pile else 4)

    def census(self) -> list[RetainedGraphs]:
        from gradwhy.observe.census import take_census  # a healthy run does without

        retained_graphs = take_census(sys._getframe(), self._records, self._saved)
        self._has_seen_a_pile = any(retained.ticks > 1 or retained.graphs > 1 for retained in retained_graphs)
        return retained_graphs

    def _weigh_the_pile(self, results: int) -> None:
        """A validation's results are gone by the next event, so they are weighed as they pile up."""
        moment = self._records.ledger.tick, results
        if self._records.ledger.passes and results > _PILE and len(self._weighings) < _MOST_WEIGHINGS:
            if moment not in self._weighings:
                self._weighings.add(moment)
                self.retained_graphs += [
                    retained for retained in self._guard.attempt(self.census) or () if retained.graphs > 1
                ]

    def leave_canary(self, root: AutogradNode, backward: Pass) -> None:
        """Mark a loss. One that is still alive several passes later is worth a window."""
        if len(self._canaries) == 2 and all(canary() for canary in self._canaries):
            self._windows.request("kept loss")
        canary = root.metadata[_CANARY_KEY] = Mark(backward)
        self._canaries.append(weakref.ref(canary))

    def mark(self, walk: Walk, nodes: Sequence[Node], backward: Pass) -> None:
        """Note on each node which pass went through it."""
        own, other = Mark(backward), Mark(backward)
        walk.mark(nodes, own, other)
        if self.wanted:
            self._marks.append((backward, weakref.ref(own), weakref.ref(other)))
            self._records.stamps.note_entered(nodes)

    def live_passes(self, own_step: bool = False) -> list[Pass]:
        self._marks = deque((entry for entry in self._marks if entry[1]() or entry[2]()), maxlen=_MARKS_KEPT)
        return [backward for backward, own, _ in self._marks if not own_step or own()]
