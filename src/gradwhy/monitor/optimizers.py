"""See optimizers being made and stepped."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from threading import get_ident
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from gradwhy.hooks import torch_api
from gradwhy.hooks.compiling import is_traced
from gradwhy.hooks.function_mode import modes_on
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import intercept
from gradwhy.hooks.patches import Patches
from gradwhy.model.errors import UpdateLimit
from gradwhy.monitor.finite.harm import Harm
from gradwhy.monitor.gradients import Gradients
from gradwhy.monitor.outlet import Outlet
from gradwhy.monitor.procedure.successions import Successions
from gradwhy.monitor.stalls import Stalls
from gradwhy.monitor.windows import Windows
from gradwhy.observe.weights import WeightChanges
from gradwhy.record.leaves import Tracked, TrackedOptimizer
from gradwhy.record.records import Records
from gradwhy.trace.leaves import Update
from gradwhy.trace.places import Site

if TYPE_CHECKING:
    from gradwhy.observe.effects import Effects
    from gradwhy.observe.mapping import Mapper


@dataclass(eq=False, repr=False, slots=True)
class Stepping:
    """An `optimizer.step()` between its two hooks."""

    tracked: TrackedOptimizer
    frame: int  # the id of the frame that runs it; the frame itself would keep a closure's graph alive
    site: Site
    update: Update | None = None
    versions: Sequence[tuple[Tracked, int]] = ()
    effects: Effects | None = None
    began: int = 0  # the tick before it, where it has a closure


class Optimizers:
    def __init__(
        self,
        records: Records,
        guard: Guard,
        outlet: Outlet,
        windows: Windows,
        gradients: Gradients,
        weights: WeightChanges,
        mapper: Mapper | None,
        harm: Harm | None,
        stalls: Stalls | None,
        successions: Successions | None,
    ) -> None:
        self._successions = successions
        self._records, self._guard, self._outlet = records, guard, outlet
        self._windows, self._gradients = windows, gradients
        self._weights, self._mapper, self._harm, self._stalls = weights, mapper, harm, stalls
        self.stepping: dict[int, Stepping] = {}  # by thread

    def install(self, patches: Patches, limit: UpdateLimit) -> None:
        guard, ledger, schedule = self._guard, self._records.ledger, self._records.schedule
        most_updates, limit_reached = limit
        harm, stalls, tracer = self._harm, self._stalls, self._windows.tracer

        def before(optimizer: torch.optim.Optimizer, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
            if is_traced():
                return
            closure = arguments[1] if len(arguments) > 1 else options.get("closure")
            if modes_on and closure is None:
                tracer.rest_here()
            if schedule.open or self.stepping or closure is not None:
                guard.attempt(self._before_step, optimizer, callable(closure), sys._getframe(1))
                return
            try:
                with guard.lock:
                    self._before_routine_step(optimizer, sys._getframe(1))
            except Exception as error:
                guard.fail(error)

        def after(optimizer: torch.optim.Optimizer, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
            if is_traced():
                return
            stepping = self.stepping.get(get_ident())
            if stepping is not None and stepping.frame == id(sys._getframe(1)):
                del self.stepping[get_ident()]
                guard.stepping.discard(get_ident())
                if stepping.versions or stepping.update is None:
                    guard.attempt(self._after_step, stepping)
                if harm is not None and harm.suspicion is not None:
                    guard.attempt(harm.after_step, stepping.tracked.fact)
                if stalls is not None and stepping.tracked.fact.updates >= stepping.tracked.due:
                    guard.attempt(stalls.after_step, stepping.tracked, optimizer)
                if stepping.tracked.fact.updates == 1 and self._successions is not None:
                    guard.attempt(self._successions.after_first_update, stepping.tracked.fact, optimizer)
                if schedule.tracing or tracer.is_taping:
                    tracer.follow()
                if ledger.updates >= most_updates:
                    limit_reached()

        torch_api.hook_updates(patches, before, after)
        intercept(patches, guard, torch.optim.Optimizer, "add_param_group", self._grows)

    def enter_closure(self, frame: FrameType) -> bool:
        """Whether a pass at this frame is run by an optimizer's closure, which is the program's own code again."""
        self._guard.stepping.discard(get_ident())
        return self._current(frame) is not None

    def _grows(self, optimizer: torch.optim.Optimizer, name: str, frame: FrameType) -> None:
        records = self._records
        records.leaves.optimizer(optimizer, records.sites.at(frame)).size = -1
        records.ledger.restart()
        self._windows.request("new optimizer")
        self._windows.tracer.follow()

    def _current(self, frame: FrameType | None) -> Stepping | None:
        """The step that this frame is inside. One that raised never reached its second hook."""
        stepping = self.stepping.get(get_ident())
        if stepping is None:
            return None
        while frame is not None:
            if id(frame) == stepping.frame and frame.f_code.co_name == "wrapper":
                return stepping
            frame = frame.f_back
        del self.stepping[get_ident()]
        self._guard.stepping.discard(get_ident())
        return None

    def _before_routine_step(self, optimizer: torch.optim.Optimizer, frame: FrameType) -> None:
        """Note a step with no closure, between windows: the common case, kept short."""
        records = self._records
        tracked = records.leaves.optimizer(optimizer)
        sentinel = tracked.sentinel.tensor() if tracked.sentinel else None
        if sentinel is None or tracked.waiting or tracked.size < 0 or torch_api.overrides_functions(sentinel):
            self._guard.attempt(self._before_step, optimizer, False, frame)
            return
        site, fact = records.sites.at(frame.f_back), tracked.fact
        fact.last_update = records.ledger.add_update(site, fact)
        fact.updates += 1
        self.stepping[get_ident()] = Stepping(tracked, id(frame), site, fact.last_update)
        self._guard.stepping.add(get_ident())
        gradient = torch_api.read_grad(sentinel)
        if gradient is None:
            self._windows.request("no gradient")
        elif type(gradient) is torch.Tensor:
            # A gradient is written equally often in each step, until the program clears it otherwise or not at all.
            version, (before, writes) = torch_api.version_of(gradient), tracked.gradient_writes
            tracked.gradient_writes = version, None if before is None else version - before
            if writes is not None and writes != version - (before or 0):
                self._windows.request("gradients are cleared otherwise")

    def _before_step(self, optimizer: torch.optim.Optimizer, has_closure: bool, frame: FrameType) -> None:
        records = self._records
        tracked = records.leaves.optimizer(optimizer)
        if tracked.size < 0 or records.schedule.open:
            records.leaves.enrol(tracked)
        if self._current(frame.f_back):  # a subclass or a wrapper hands on to another `step`
            tracked.fact.updates += 1
            records.leaves.count_idle(tracked)
            return
        stepping = self.stepping[get_ident()] = Stepping(tracked, id(frame), records.sites.at(frame.f_back))
        if not tracked.fact.updates and self._successions is not None:
            self._successions.before_first_update(tracked, optimizer, stepping.site)
        stepping.began, tracked.gradient_writes = records.ledger.tick, (None, None)
        if records.schedule.open:
            stepping.versions = [(member, torch_api.version_of(tensor)) for member, tensor in _living(tracked)]
            self._weights.meet((member.fact, tensor) for member, tensor in _living(tracked))
            stepping.effects = self._mapper.before_step(optimizer, tracked.fact) if self._mapper else None
        if not has_closure:  # a closure is the program's own code, and its gradients are yet to come
            self._record(stepping)
            self._guard.stepping.add(get_ident())

    def _record(self, stepping: Stepping) -> Update:
        records, tracked = self._records, stepping.tracked
        in_window = records.schedule.open
        members = _living(tracked) if in_window else []
        fed = {member.fact: tensor for member, tensor in members if torch_api.read_grad(tensor) is not None}
        previous = tracked.fact.last_update
        update = records.ledger.add_update(stepping.site, tracked.fact, frozenset(fed))
        stepping.update = tracked.fact.last_update = update
        tracked.fact.updates += 1
        if tracked.waiting:
            records.leaves.count_idle(tracked)
        if stepping.effects:
            stepping.effects.read_gradients()
        if in_window:
            records.stamps.close(update)
            self._gradients.note_update(fed, previous)
            self._outlet.emit(update)
        return update

    def _after_step(self, stepping: Stepping) -> None:
        if stepping.update is None:
            self._records.ledger.merge_with_writes(stepping.began)
        update = stepping.update or self._record(stepping)
        for member, version in stepping.versions:
            tensor = member.tensor()
            is_missed = tensor is not None and (member.fact.is_gathered or torch_api.version_of(tensor) == version)
            if is_missed and member.fact in update.leaves:
                member.fact.silent_update = update
        if stepping.versions:
            self._weights.after_update()
        if self._mapper and stepping.effects:
            self._mapper.after_step(update, stepping.effects)


def _living(tracked: TrackedOptimizer) -> list[tuple[Tracked, torch.Tensor]]:
    return [(member, tensor) for member in tracked.members if (tensor := member.tensor()) is not None]
