"""Trace what is noticed after its pass is over: spoiled weights, sums from an accelerator, a crash."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from functools import cached_property
from math import isfinite
from types import FrameType
from typing import TYPE_CHECKING

from gradwhy.hooks import torch_api, values
from gradwhy.hooks.readings import is_finite
from gradwhy.hooks.saved import SavedTensors
from gradwhy.monitor.finite.calls import BackwardCall, Watched
from gradwhy.monitor.finite.harm import Harm, spoiled_weights
from gradwhy.monitor.finite.late import LateFacts, LateReads
from gradwhy.observe.walks import sequence_of
from gradwhy.record.records import Records
from gradwhy.trace.leaves import Pass, Update
from gradwhy.trace.nan_origins import NanOrigin, NotFinite
from gradwhy.trace.places import Site

if TYPE_CHECKING:
    from gradwhy.monitor.finite.locating import Locator

_MOST_LATE = 64  # passes by which the program may be ahead of its device


class Hindsight:
    saved: SavedTensors

    def __init__(self, records: Records, harm: Harm, calls: dict[Site, BackwardCall]) -> None:
        self._records, self._harm, self._calls = records, harm, calls
        self.clean = 0  # the tick of the last pass whose gradients were all seen to be finite
        self.has_peers = False  # noted while the job runs; by the end its group may be gone
        self.late: deque[LateReads] = deque()
        self._late_trip: LateFacts | None = None
        self._checked_after = 0  # updates

    @cached_property
    def locator(self) -> Locator:
        from gradwhy.monitor.finite.locating import Locator  # most runs do without

        return Locator(self._records, self.saved)

    def read_late(self, waits: bool) -> None:
        while (
            self.late
            and not values.is_capturing()
            and (waits or len(self.late) > _MOST_LATE or self.late[0].has_arrived())
        ):
            facts = self.late.popleft().read()
            call = self._calls[facts.backward.site]
            if facts.loss is None or isfinite(facts.loss):
                if facts.loss is not None:
                    call.note(facts.backward.step, facts.loss)
                if facts.bad["given"]:
                    self._late_trip = facts
            elif not self._harm.is_ruined():
                call.hooks_all = True
                self.blame_an_earlier_step(facts)

    def blame_an_earlier_step(self, bad_loss: LateFacts | None = None) -> None:
        """Report the weights that are not finite, if no pass was seen to spoil them in time."""
        if trouble := self._earlier_trouble(bad_loss):
            self._harm.report(trouble, "weights", trouble.update)

    def _earlier_trouble(self, bad_loss: LateFacts | None = None) -> NotFinite | None:
        spoiled = spoiled_weights(self._records)
        events = [row.event for row in self._records.ledger.of_this_thread()]
        updates = [event for event in events if isinstance(event, Update)]
        if not spoiled or not updates:
            return None
        leaf, trip = spoiled[0][0], self._late_trip
        latest = bad_loss.backward.step if bad_loss else updates[-1].step + 1
        facts = trip if trip and trip.backward.step >= latest - 1 else bad_loss
        own = [u for u in updates if u.optimizer in leaf.optimizers or u is leaf.last_write] or updates
        update = next((u for u in own if facts and u.tick > facts.backward.tick), own[-1])
        before = (event for event in reversed(events) if isinstance(event, Pass) and event.tick < update.tick)
        backward = facts.backward if facts else next(before, None)
        if backward is None:
            return None
        call = self._calls.get(backward.site, BackwardCall())
        loss = facts.loss if facts else dict(call.losses).get(backward.step)
        nan_origin = self.locator.read_late(facts) if facts else None
        if nan_origin is None and self.has_peers:
            nan_origin = NanOrigin("another-rank", True, leaf=leaf)
        elif nan_origin is None:
            by_update = self.clean == backward.tick
            nan_origin = NanOrigin("update" if by_update else "unseen", not by_update, leaf=leaf)
        return replace(Watched(backward, call, (), loss).trouble(nan_origin), update=update)

    def finish(self) -> None:
        """Look once more at what the last steps left open, and at all the weights."""
        self.read_late(waits=True)
        self._harm.finish()
        updates = self._records.ledger.updates
        if updates != self._checked_after and not self._harm.is_ruined():
            self._checked_after = updates
            self.blame_an_earlier_step()

    def in_failed_pass(self, watched: Watched) -> NotFinite | None:
        """What anomaly mode has stumbled over."""
        if self._harm.is_ruined():
            return self._harm.reported
        trip = watched.wires.last if watched.wires else None
        nan_origin = watched.nan_origin or (trip and self.locator.in_backward(self.locator.walk(watched.roots), trip))
        return replace(watched.trouble(nan_origin), fate="crash") if nan_origin else None

    def behind_crash(self, frame: FrameType, step: int) -> NotFinite | None:
        """What made the values that an error complains of. `frame` is the innermost of its traceback."""
        self.read_late(waits=True)
        harm = self._harm
        suspicion = harm.suspicion
        harm.settle(is_over=True)
        if harm.is_ruined():
            return harm.reported
        if earlier := self._earlier_trouble():
            return harm.complete(earlier, "weights", earlier.update)
        if suspicion is not None and suspicion.tick == self._records.ledger.tick:
            return replace(suspicion.trouble, fate="crash")
        tensors = self.locator.tensors_near(frame)
        bad = [(node, t) for t in tensors if (node := torch_api.quiet_grad_fn(t)) and not is_finite(t)]
        if not bad:
            return None
        value = max(bad, key=lambda pair: sequence_of(pair[0]))[1]
        nan_origin = self.locator.in_forward(self.locator.walk([value]), value, frame)
        call = max(
            self._calls.values(), key=lambda call: call.losses[-1][0] if call.losses else 0, default=BackwardCall()
        )
        return NotFinite(nan_origin, "crash", step, None, None, losses=call.history())
