"""Send the report on a NaN as soon as its line is known.

A term that is new in the bad step has no line yet. If the next step runs it again, that step lends it one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from gradwhy.monitor.outlet import Outlet
from gradwhy.record.records import Records
from gradwhy.trace.events import PASSES_A_STEP
from gradwhy.trace.nan_origins import NotFinite

_PATIENCE = 2  # steps


class Reports:
    def __init__(self, records: Records, outlet: Outlet, open_window: Callable[[], None]) -> None:
        self._records, self._outlet, self._open_window = records, outlet, open_window
        self.latest: NotFinite | None = None
        self.held: NotFinite | None = None
        self._due = 0, 0  # a step and a pass

    def send(self, trouble: NotFinite) -> None:
        self.release(waits=False)
        ledger = self._records.ledger
        self.held, self._due = trouble, (ledger.step + _PATIENCE, ledger.passes + _PATIENCE * PASSES_A_STEP)
        self.release(waits=True)
        if self.held is not None:
            self._open_window()

    def release(self, waits: bool) -> None:
        if self.held is None:
            return
        trouble, ledger = self._placed(self.held), self._records.ledger
        is_due = not waits or ledger.step >= self._due[0] or ledger.passes >= self._due[1]
        if is_due or trouble.nan_origin.unplaced is None:
            self.held, self.latest = None, trouble
            self._outlet.emit(trouble)

    def _placed(self, trouble: NotFinite) -> NotFinite:
        if trouble.nan_origin.unplaced is None:
            return trouble
        node = replace(trouble.nan_origin.unplaced, site=None)
        self._records.stamps.recall([node])
        if node.site is None or node.guessed:
            return trouble
        found = replace(trouble.nan_origin, site=node.site, is_recalled=True, until=None, unplaced=None)
        return replace(trouble, nan_origin=found)
