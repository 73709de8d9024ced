"""What all the parts of the recorder write to and read from."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import Any

from gradwhy.operations import Gives, giving
from gradwhy.record.leaves import Leaves
from gradwhy.record.ledger import Ledger
from gradwhy.record.schedule import Schedule
from gradwhy.record.sites import Sites
from gradwhy.record.stamps import Stamps
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import History, Pass
from gradwhy.trace.facts import Cut, EmptyRead, Leaf, Optimizer, Write
from gradwhy.trace.inspections import Need
from gradwhy.trace.places import Site

_WRITES_KEPT = 4096
_BORDERS_KEPT = 100_000


class CutNotes:
    """The fields of a `Cut`, while the run adds to them."""

    def __init__(self, site: Site, operation: str) -> None:
        self.site, self.operation = site, operation
        self.address = self.times = 0
        self.storage: Callable[[], object] | None = None  # a weak reference to what lay at that address
        self.leaves: frozenset[Leaf] = frozenset()
        self.spent = False
        self.made_at: Site | None = None
        self.made_by: tuple[tuple[Site | None, str], ...] = ()
        self.borders: list[int] = []
        self.tick = -1  # of those borders

    def fact(self) -> Cut:
        """An allocator hands a freed address out again at once, so it counts only while its tensor lives."""
        address = self.address if self.storage is not None and self.storage() is not None else 0
        cut = Cut(**{name: getattr(self, name) for name in Cut._fields})
        return cut._replace(address=address, borders=tuple(self.borders))

    def note_border(self, tick: int, sequence: int) -> None:
        """The parts of one state, which are cut one after the other, make one border."""
        if self.tick != tick:
            self.borders, self.tick = [sequence], tick
        elif self.borders[-1] != sequence and len(self.borders) < _BORDERS_KEPT:
            self.borders.append(sequence)


class Records:
    def __init__(self, source: Workspace, needs: frozenset[Need]) -> None:
        self.source, self.needs = source, needs
        self.tracks_inputs = False  # a plain tensor that requires a gradient is noted when it is cut, too
        self.sites, self.ledger, self.leaves, self.schedule = Sites(source), Ledger(), Leaves(), Schedule()
        self.stamps = Stamps(self.sites, self.ledger, Need.LIFETIMES in needs)
        self.writes: deque[Write] = deque(maxlen=_WRITES_KEPT)
        self.cuts: dict[Site, CutNotes] = {}
        self.empty_reads: dict[Site, EmptyRead] = {}
        self.loaders: dict[Site, bool] = {}  # where one was last iterated over, and whether it shuffles
        self.namespace: dict[str, Any] | None = None  # variables to search beside those of running frames

    def site_of(self, frame: FrameType) -> Site:
        """The exact site in a window, and between windows one that is found in constant time."""
        return self.sites.at(frame) if self.schedule.open else self.sites.near(frame)

    def cut_at(self, site: Site, operation: str) -> CutNotes:
        return self.cuts.get(site) or self.cuts.setdefault(site, CutNotes(site, operation))

    def repeated_cuts(self) -> list[Cut]:
        """The detaches of computed tensors that ran several times in the forward pass which has just ended."""
        recent = (cut for cut in list(self.cuts.values()) if cut.tick == self.ledger.tick - 1 and len(cut.borders) > 1)
        return [cut.fact() for cut in recent if cut.made_at and cut.operation in giving(Gives.DETACHED)]

    def optimizers(self) -> list[Optimizer]:
        return [tracked.fact for tracked in self.leaves.optimizers()]

    def history(self) -> History:
        rows = list(self.ledger.rows)
        return History(
            tuple(row.completed() for row in rows),
            frozenset(row.event for row in rows if row.inspected and isinstance(row.event, Pass)),
            tuple(self.writes),
            tuple(notes.fact() for notes in list(self.cuts.values())),
            self.stamps.last_run(),
            tuple(self.loaders.items()),
        )
