"""What all the parts of the recorder write to and read from."""

from __future__ import annotations

from collections import Counter, deque
from types import FrameType
from typing import Any

from gradwhy.record.leaves import Leaves
from gradwhy.record.ledger import Ledger
from gradwhy.record.schedule import Schedule
from gradwhy.record.sites import Sites
from gradwhy.record.stamps import Stamps
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import History
from gradwhy.trace.facts import EmptyRead, Write
from gradwhy.trace.leaves import Optimizer, Pass
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Need

_WRITES_KEPT = 4096


class Records:
    def __init__(self, source: Workspace, needs: frozenset[Need]) -> None:
        self.source, self.needs = source, needs
        self.sites, self.ledger, self.leaves, self.schedule = Sites(source), Ledger(), Leaves(), Schedule()
        self.stamps = Stamps(self.sites, self.ledger, Need.LIFETIMES in needs)
        self.writes: deque[Write] = deque(maxlen=_WRITES_KEPT)
        self.empty_reads: dict[Site, EmptyRead] = {}
        self.loaders: dict[Site, bool] = {}  # where one was last iterated over, and whether it shuffles
        self.sweeps: tuple[int, Counter[Site]] = -1, Counter()  # the same with counts, since this tick
        self.namespace: dict[str, Any] | None = None  # variables to search beside those of running frames

    def site_of(self, frame: FrameType) -> Site:
        """The exact site in a window, and between windows one that is quicker to find."""
        return self.sites.at(frame) if self.schedule.open else self.sites.near(frame)

    def sweeps_since(self, tick: int) -> int:
        return max(self.sweeps[1].values(), default=0) if self.sweeps[0] >= tick else 0

    def optimizers(self) -> list[Optimizer]:
        return [tracked.fact for tracked in self.leaves.optimizers()]

    def history(self) -> History:
        rows = list(self.ledger.rows)
        return History(
            tuple(row.completed() for row in rows),
            frozenset(row.event for row in rows if row.inspected and isinstance(row.event, Pass)),
            tuple(self.writes),
            self.stamps.last_run(),
            tuple(self.loaders.items()),
        )
