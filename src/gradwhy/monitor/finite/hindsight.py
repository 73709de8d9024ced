"""Trace what is noticed after the fact: a bad loss, spoiled weights, a crash."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import cached_property
from types import FrameType
from typing import TYPE_CHECKING

import torch

from gradwhy.hooks import torch_api
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.readings import is_finite
from gradwhy.hooks.saved import SavedTensors
from gradwhy.monitor.finite.bad_passes import BadPasses
from gradwhy.monitor.finite.calls import BackwardCall, Watched
from gradwhy.monitor.finite.harm import Harm, spoiled_weights
from gradwhy.observe.regions import Regions
from gradwhy.observe.tape import Excerpt, Tape
from gradwhy.observe.walks import sequence_of
from gradwhy.record.records import Records
from gradwhy.trace.leaves import Pass, Update
from gradwhy.trace.nan_origins import Limit, NanOrigin, NotFinite
from gradwhy.trace.places import Site

if TYPE_CHECKING:
    from gradwhy.monitor.finite.locating import Locator
    from gradwhy.monitor.finite.reruns import Reruns

_VAGUE = ("unseen", "first-seen", "data", "custom", "region")


class Hindsight:
    saved: SavedTensors

    def __init__(
        self, records: Records, guard: Guard, harm: Harm, calls: dict[Site, BackwardCall], tape: Tape, regions: Regions
    ) -> None:
        self._records, self._guard, self._harm, self._calls = records, guard, harm, calls
        self._tape, self._regions = tape, regions
        self.passes = BadPasses(records, harm, self)
        self.clean = 0  # the tick of the last pass whose gradients were all seen to be finite
        self.has_peers = False  # noted while the job runs; by the end its group may be gone
        self._checked_after = 0  # updates

    @cached_property
    def locator(self) -> Locator:
        from gradwhy.monitor.finite.locating import Locator  # most runs do without

        return Locator(self._records, self.saved)

    @cached_property
    def reruns(self) -> Reruns:
        from gradwhy.monitor.finite.reruns import Reruns

        return Reruns(self._records, self._guard, self.saved, self.locator)

    def in_graph(self, value: torch.Tensor, frame: FrameType | None) -> tuple[NanOrigin, list[Excerpt | Limit]]:
        """What its graph tells of a bad value, and the calls whose replay may tell more."""
        nan_origin, opaque = self.locator.in_forward(value, frame)
        if nan_origin.origin not in _VAGUE:
            return nan_origin, []
        compiled = (call for node in opaque for call in self._regions.calls if node.number in call.nodes)
        return nan_origin, [self._tape.excerpt(value), *(call.excerpt() or "unkept" for call in compiled)]

    def replayed(self, watched: Watched) -> NanOrigin:
        """The origin of a bad loss."""
        vague = watched.nan_origin or NanOrigin("unseen", False)
        return self.reruns.in_forward(vague, watched.excerpts, sys._getframe()) if watched.excerpts else vague

    def blame_an_earlier_step(self) -> None:
        """Report the weights that are not finite, if no pass was seen to spoil them in time."""
        if trouble := self._earlier_trouble():
            self._harm.report(trouble, "weights", trouble.update)

    def _earlier_trouble(self) -> NotFinite | None:
        spoiled = spoiled_weights(self._records)
        events = [row.event for row in self._records.ledger.of_this_thread()]
        updates = [event for event in events if isinstance(event, Update)]
        if not spoiled or not updates:
            return None
        leaf = spoiled[0][0]
        update = ([u for u in updates if u.optimizer in leaf.optimizers or u is leaf.last_write] or updates)[-1]
        backward = next((one for one in reversed(events) if isinstance(one, Pass) and one.tick < update.tick), None)
        if backward is None:
            return None
        if self.has_peers:
            nan_origin = NanOrigin("another-rank", True, leaf=leaf)
        elif self.clean == backward.tick:
            nan_origin = NanOrigin("update", False, leaf=leaf)
        else:
            nan_origin = NanOrigin("unseen", True, leaf=leaf, limit="unread")
        call = self._calls.get(backward.site, BackwardCall())
        loss = dict(call.losses).get(backward.step)
        return replace(Watched(backward, call, (), loss).trouble(nan_origin), update=update)

    def finish(self) -> None:
        """Look once more at what the last steps left open, and at all the weights."""
        self._harm.finish()
        updates = self._records.ledger.updates
        if updates != self._checked_after and not self._harm.is_ruined():
            self._checked_after = updates
            self.blame_an_earlier_step()
        self._harm.reports.release(waits=False)

    def _ruin(self) -> NotFinite | None:
        """The report on weights that are still not finite."""
        self._harm.reports.release(waits=False)
        return self._harm.reports.latest if self._harm.is_ruined() else None

    def in_failed_pass(self, watched: Watched) -> NotFinite | None:
        """What anomaly mode has stumbled over."""
        if ruin := self._ruin():
            return ruin
        if watched.nan_origin is not None:
            nan_origin = self.replayed(watched)
        elif watched.wires and watched.wires.last:
            nan_origin = self.reruns.at_a_trip(watched, self.locator.walk(watched.roots), watched.wires.last)
        else:
            return None
        return replace(watched.trouble(nan_origin), fate="crash")

    def behind_crash(self, frame: FrameType, step: int) -> NotFinite | None:
        """What made the values that an error complains of. `frame` is the innermost of its traceback."""
        harm = self._harm
        suspicion = harm.suspicion
        harm.settle(is_over=True)
        if ruin := self._ruin():
            return ruin
        if earlier := self._earlier_trouble():
            harm.reports.latest = harm.complete(earlier, "weights", earlier.update)
            return harm.reports.latest
        if suspicion is not None and suspicion.tick == self._records.ledger.tick:
            return replace(suspicion.trouble, fate="crash")
        tensors = self.locator.tensors_near(frame)
        bad = [(node, t) for t in tensors if (node := torch_api.quiet_grad_fn(t)) and not is_finite(t)]
        if not bad:
            return None
        value = max(bad, key=lambda pair: sequence_of(pair[0]))[1]
        nan_origin = self.reruns.in_forward(*self.in_graph(value, frame), frame)
        call = max(
            self._calls.values(), key=lambda call: call.losses[-1][0] if call.losses else 0, default=BackwardCall()
        )
        return NotFinite(nan_origin, "crash", step, None, None, losses=call.history())
