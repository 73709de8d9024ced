"""See one optimizer take over the weights of another, and what is left behind."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import intercept
from gradwhy.hooks.patches import Patches
from gradwhy.record.leaves import TrackedOptimizer
from gradwhy.record.records import Records
from gradwhy.trace.events import Event
from gradwhy.trace.leaves import Leaf, Optimizer
from gradwhy.trace.places import Site
from gradwhy.trace.procedure import Orphaned, Replaced

_MOST_KEPT = 64
_SCHEDULERS = torch.optim.lr_scheduler


@dataclass(eq=False, repr=False)
class _Line:
    """The optimizers that one line has made for the same weights, in a row."""

    latest: Optimizer
    address: int  # of a weight, at that one's first update
    count: int = 1
    longest: int = 0
    state: tuple[str, ...] = ()


@dataclass(eq=False, repr=False)
class _Handover:
    """A scheduler's optimizer, since another one began to update its weights."""

    made: Site
    old: Optimizer
    new: TrackedOptimizer
    step: int
    updates: int  # of the old one, then
    rates: list[float]  # of the old one, then and before each advance that changed it
    used: tuple[float, ...]
    advances: int = 0
    advanced: Site | None = None


@dataclass(eq=False, repr=False)
class Successions:
    records: Records
    guard: Guard
    emit: Callable[[Event], None]
    _lines: dict[tuple[Site, Leaf], _Line] = field(default_factory=dict)
    _schedulers: list[tuple[Site, weakref.ref[Any]]] = field(default_factory=list)
    _handovers: dict[Optimizer, _Handover] = field(default_factory=dict)
    _advances: Patches = field(default_factory=Patches)  # on only while there is a handover

    def install(self, patches: Patches) -> None:
        intercept(patches, self.guard, _SCHEDULERS.LRScheduler, torch_api.FIRST_RATE, self._note_scheduler)
        intercept(patches, self.guard, _SCHEDULERS.ReduceLROnPlateau, torch_api.PLATEAU_START, self._note_scheduler)
        patches.include(self._advances)

    def _note_scheduler(self, scheduler: Any, name: str, frame: FrameType) -> None:
        self._schedulers = [*self._schedulers[-_MOST_KEPT:], (self.records.sites.at(frame), weakref.ref(scheduler))]

    def before_first_update(self, tracked: TrackedOptimizer, optimizer: torch.optim.Optimizer, site: Site) -> None:
        fact, first = tracked.fact, tracked.members[0].tensor() if tracked.members else None
        if first is None:
            return
        self._find_handovers(tracked, optimizer)
        if fact.site is None or not fact.site.stack or not fact.is_torchs or isinstance(optimizer, torch.optim.LBFGS):
            return
        key, address = (fact.site, fact.leaves[0]), torch_api.address_of(first)
        before, line = self._lines.pop(key, None), _Line(fact, address)
        self._lines[key] = line
        if len(self._lines) > _MOST_KEPT:
            del self._lines[next(iter(self._lines))]
        if before and before.state and before.address == address and not optimizer.state and _goes_on(before, fact):
            line.count, line.longest = before.count + 1, max(before.longest, before.latest.updates)
            self.emit(Replaced(fact, site, self.records.ledger.step, line.count, line.longest, before.state))

    def after_first_update(self, fact: Optimizer, optimizer: torch.optim.Optimizer) -> None:
        line = self._lines.get((fact.site, fact.leaves[0])) if fact.site and fact.leaves else None
        if line is not None and line.latest is fact:
            kept: dict[str, object] = next(filter(None, optimizer.state.values()), {})
            line.state = tuple(key for key, value in kept.items() if torch.is_tensor(value) and key != "step")

    def _scheduled(self) -> list[tuple[Site, torch.optim.Optimizer]]:
        found = ((site, vars(one).get("optimizer")) for site, ref in self._schedulers if (one := ref()) is not None)
        return [(site, optimizer) for site, optimizer in found if isinstance(optimizer, torch.optim.Optimizer)]

    def _find_handovers(self, new: TrackedOptimizer, optimizer: torch.optim.Optimizer) -> None:
        scheduled, weights, groups = self._scheduled(), set(new.fact.leaves), set(map(id, optimizer.param_groups))
        if any(not groups.isdisjoint(map(id, other.param_groups)) for _, other in scheduled):
            return  # it has a scheduler of its own, or shares its groups with a wrapper that has
        for site, other in scheduled:
            old = self.records.leaves.optimizer(other)
            self.records.leaves.enrol(old)
            if site.stack and not weights.isdisjoint(old.fact.leaves) and len(self._handovers) < _MOST_KEPT:
                step, rate = self.records.ledger.step, max(_rates_of(other))
                handover = _Handover(site, old.fact, new, step, old.fact.updates, [rate], _rates_of(optimizer))
                self._handovers[old.fact] = handover
        if self._handovers and not self._advances:
            for cls in vars(_SCHEDULERS).values():
                if isinstance(cls, type) and "step" in vars(cls):
                    intercept(self._advances, self.guard, cls, "step", self._note_advance)

    def _note_advance(self, scheduler: Any, name: str, frame: FrameType) -> None:
        optimizer = vars(scheduler).get("optimizer")
        is_known = isinstance(optimizer, torch.optim.Optimizer)
        handover = self._handovers.get(self.records.leaves.optimizer(optimizer).fact) if is_known else None
        if handover is None or not isinstance(optimizer, torch.optim.Optimizer):
            return
        live = handover.new.optimizer()
        if live is None or _rates_of(live) != handover.used or handover.old.updates > handover.updates:
            del self._handovers[handover.old]  # the program hands the rate on, or uses both
            if not self._handovers:
                self._advances.undo()
            return
        site = self.records.site_of(frame)
        handover.advances += site.library is None or "framework" in site.via
        handover.advanced, handover.rates[1:] = site, [max(_rates_of(optimizer))]

    def finish(self) -> None:
        for one in self._handovers.values():
            live, is_idle = one.new.optimizer(), one.old.updates == one.updates
            if one.advanced and one.rates[0] != one.rates[-1] and is_idle and (not live or _rates_of(live) == one.used):
                rates, used = (one.rates[0], one.rates[-1]), max(one.used)
                self.emit(Orphaned(one.made, one.advanced, one.old, one.new.fact, one.step, one.advances, rates, used))


def _goes_on(before: _Line, new: Optimizer) -> bool:
    """Whether the weights are the same ones, and nothing has written to them since the last update."""
    last = before.latest.last_update
    if last is None or before.latest.leaves != new.leaves:
        return False
    return not any(leaf.last_write and leaf.last_write.tick > last.tick for leaf in new.leaves)


def _rates_of(optimizer: torch.optim.Optimizer) -> tuple[float, ...]:
    return tuple(values.rate_of(group.get("lr")) or 0.0 for group in optimizer.param_groups)
