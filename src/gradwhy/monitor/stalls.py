"""Notice weights that an optimizer leaves as they are, though they have gradients.

It reads the rates now and then, and values only once there is a suspicion.
"""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

import torch

from gradwhy.hooks import compiling, readings, torch_api, values
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import intercept
from gradwhy.hooks.patches import Patches
from gradwhy.hooks.sharding import local_part
from gradwhy.record.leaves import Tracked, TrackedOptimizer
from gradwhy.record.records import Records
from gradwhy.trace.leaves import Leaf, Optimizer
from gradwhy.trace.places import Site
from gradwhy.trace.stalls import Reason, Scheduler, Stall

_EVERY = 16  # updates
_SETTLED = 4  # updates, after which a weight that has not changed is suspect
_COLLAPSED = 1e-4  # of the highest rate so far
_REAL = 1e-6  # a smaller gradient may be what rounding left of one that cancels
_GROWTH = 1.5  # of a stall, before its weights are compared again
_MOST_KEPT = 64
_MATRICES, _DENSE = 8, 0.9


@dataclass(eq=False, repr=False)
class Standing:
    """A stall that is going on."""

    stall: Stall
    began: int  # after so many updates
    checksums: dict[Leaf, tuple[Tracked, tuple[int, ...]]]


@dataclass(eq=False, repr=False)
class Pace:
    """What is known of one optimizer."""

    peak: float = 0.0
    moved_at: float = math.inf  # the lowest rate that was seen to change a weight, or to find no gradient
    loaded_at: Site | None = None  # the `load_state_dict` that replaced a rate above 0, unless one has come back
    by_rate: Standing | None = None
    by_rounding: Standing | None = None
    coarse: Stall | None = None
    schedulers: list[tuple[Site, weakref.ref[Any]]] = field(default_factory=list)


class Stalls:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._paces: dict[Optimizer, Pace] = {}

    def install(self, patches: Patches, guard: Guard) -> None:
        intercept(patches, guard, torch.optim.lr_scheduler.LRScheduler, torch_api.FIRST_RATE, self._scheduled)
        compiling.until_compiling(
            patches, lambda shy: intercept(shy, guard, torch.optim.Optimizer, "load_state_dict", self._loads)
        )

    def _loads(self, optimizer: torch.optim.Optimizer, name: str, frame: FrameType) -> None:
        tracked = self._records.leaves.optimizer(optimizer)
        if any(values.rate_of(group.get("lr")) for group in optimizer.param_groups):
            self._pace_of(tracked.fact).loaded_at, tracked.due = self._records.sites.at(frame), 0

    def _scheduled(self, scheduler: Any, name: str, frame: FrameType) -> None:
        optimizer = vars(scheduler).get("optimizer")
        if isinstance(optimizer, torch.optim.Optimizer):
            pace = self._pace_of(self._records.leaves.optimizer(optimizer).fact)
            pace.schedulers = [*pace.schedulers[-7:], (self._records.sites.at(frame), weakref.ref(scheduler))]

    def _pace_of(self, optimizer: Optimizer) -> Pace:
        if optimizer not in self._paces and len(self._paces) >= _MOST_KEPT:
            del self._paces[min(self._paces, key=lambda known: (self._is_stalled(known), known.serial))]
        return self._paces.get(optimizer) or self._paces.setdefault(optimizer, Pace())

    def _is_stalled(self, optimizer: Optimizer) -> bool:
        return bool(self._paces[optimizer].by_rate or self._paces[optimizer].by_rounding)

    def after_step(self, tracked: TrackedOptimizer, optimizer: torch.optim.Optimizer) -> None:
        if values.is_capturing():
            return
        fact, pace = tracked.fact, self._pace_of(tracked.fact)
        was_settled, tracked.due = tracked.due > _SETTLED, fact.updates + (1 if fact.updates < _SETTLED else _EVERY)
        rates = [values.rate_of(group.get("lr")) for group in optimizer.param_groups]
        known = [rate for rate in rates if rate is not None]
        if not known or len(known) < len(rates):
            return
        rate = max(known)
        pace.peak, pace.loaded_at = max(pace.peak, rate), None if rate else pace.loaded_at
        if rate > _COLLAPSED * pace.peak:
            pace.by_rate, pace.moved_at = None, math.inf
        elif pace.by_rate is None and (rate < pace.moved_at / 4 or fact.updates <= _SETTLED):
            pace.by_rate = self._begin(fact, optimizer, pace, known, "rate")
            pace.moved_at = pace.moved_at if pace.by_rate else rate or pace.moved_at
        if rate and not was_settled and fact.updates >= _SETTLED:
            pace.by_rounding = self._begin(fact, optimizer, pace, known, "rounding")
            pace.coarse = self._coarse(fact, optimizer, rate)
        for standing in filter(None, (pace.by_rate, pace.by_rounding)):
            standing.stall = replace(standing.stall, rate=rate, peak=pace.peak, scheduler=_scheduler_of(pace))
            if fact.updates - standing.began >= _GROWTH * standing.stall.updates + 1:
                self._compare(fact, pace, standing)

    def _begin(
        self, fact: Optimizer, optimizer: torch.optim.Optimizer, pace: Pace, rates: list[float], reason: Reason
    ) -> Standing | None:
        find, checksums, spacings, steps = self._records.leaves.find, {}, {}, {}
        with values.unseen():
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                for tensor in group["params"] if rate or reason == "rate" else ():
                    tracked, gradient = find(tensor), torch_api.read_grad(tensor)
                    if tracked is None or gradient is None or not tensor.is_floating_point():
                        continue
                    if reason == "rounding" and (tracked.fact.changed or not tracked.fact.readable):
                        continue
                    own = local_part(tensor)
                    size = (values.norm_of(local_part(gradient)) or 0.0) / math.sqrt(max(1, own.numel()))
                    if _REAL < size < math.inf and (checksum := values.checksum(tensor)) is not None:
                        checksums[tracked.fact] = tracked, checksum
                        spacings[tracked.fact], steps[tracked.fact] = values.spacing_of(own), rate * min(1, size)
        if not checksums or fact.last_update is None:
            return None
        fed = sum(torch_api.read_grad(t) is not None for group in optimizer.param_groups for t in group["params"])
        first_rate = max(values.rate_of(group.get("initial_lr")) or 0.0 for group in optimizer.param_groups)
        stall = Stall(
            fact,
            reason,
            fact.last_update,
            0,
            spacings,
            fed,
            max(rates),
            pace.peak,
            first_rate,
            None,
            pace.loaded_at,
            steps,
        )
        return Standing(stall, fact.updates, checksums)

    def _coarse(self, fact: Optimizer, optimizer: torch.optim.Optimizer, rate: float) -> Stall | None:
        """A few matrices stand for all. A table, of which a batch reaches only some rows, does not."""
        weights = (tensor for group in optimizer.param_groups if group.get("lr") for tensor in group["params"])
        matrices = [one for one in weights if one.dtype in (torch.float16, torch.bfloat16) and one.dim() > 1]
        spacings = {}
        with values.unseen():
            for tensor in matrices[:: max(1, len(matrices) // _MATRICES)]:
                tracked, gradient = self._records.leaves.find(tensor), torch_api.read_grad(tensor)
                if tracked and tracked.fact.readable and gradient is not None and values.is_readable(gradient):
                    if int(readings.item(torch.count_nonzero(gradient))) > _DENSE * gradient.numel():
                        spacings[tracked.fact] = values.spacing_of(tensor)
        return (
            Stall(fact, "rounding", fact.last_update, 0, spacings, len(matrices), rate, rate, 0.0, None)
            if spacings and fact.last_update
            else None
        )

    def coarse(self) -> list[Stall]:
        found = ((pace.coarse, pace.peak) for pace in self._paces.values() if pace.coarse)
        return [
            replace(stall, rate=peak, peak=peak, updates=stall.optimizer.updates)
            for stall, peak in found
            if peak < sorted(stall.spacings.values())[len(stall.spacings) // 2] / 2
        ]

    def _compare(self, fact: Optimizer, pace: Pace, standing: Standing) -> None:
        living = {leaf: t for leaf, (one, _) in standing.checksums.items() if (t := one.tensor()) is not None}
        if len(living) < len(standing.checksums):
            return  # what the program has dropped keeps its last figures
        with values.unseen():
            same = {leaf for leaf, tensor in living.items() if values.checksum(tensor) == standing.checksums[leaf][1]}
        if standing is pace.by_rate and len(same) < len(living):
            pace.by_rate, pace.moved_at = None, standing.stall.rate or pace.moved_at
        elif not same:
            pace.by_rounding = None
        standing.checksums = {leaf: known for leaf, known in standing.checksums.items() if leaf in same}
        spacings = {leaf: spacing for leaf, spacing in standing.stall.spacings.items() if leaf in same}
        standing.stall = replace(standing.stall, updates=fact.updates - standing.began, spacings=spacings)

    def present(self) -> list[Stall]:
        """The stalls that last until now, or until their weights were dropped."""
        for fact, pace in self._paces.items():
            for standing in filter(None, (pace.by_rate, pace.by_rounding)):
                self._compare(fact, pace, standing)
                standing.stall = replace(standing.stall, scheduler=_scheduler_of(pace) or standing.stall.scheduler)
        return [one.stall for pace in self._paces.values() if (one := pace.by_rate or pace.by_rounding)]


def _scheduler_of(pace: Pace) -> Scheduler | None:
    if not pace.schedulers:
        return None
    steps = [vars(scheduler).get("last_epoch") for _, ref in pace.schedulers if (scheduler := ref()) is not None]
    return Scheduler(pace.schedulers[0][0], max((step for step in steps if isinstance(step, int)), default=None))
