"""Follow parameters and optimizers: where they are made, and when weights change."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import wraps
from threading import get_ident
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from gradwhy.model.facts import Cleared, Update
from gradwhy.model.places import Site
from gradwhy.record import torch_api
from gradwhy.record.compiling import is_traced
from gradwhy.record.graphs import Walk
from gradwhy.record.interception import intercept
from gradwhy.record.leaves import Tracked, TrackedOptimizer
from gradwhy.record.patches import Patches

if TYPE_CHECKING:
    from gradwhy.record.recorder import Recorder


@dataclass(eq=False, slots=True)
class Stepping:
    """An `optimizer.step()` between its two hooks."""

    tracked: TrackedOptimizer
    frame: int  # the id of the frame that runs it; the frame itself would keep a closure's graph alive
    site: Site
    update: Update | None = None
    versions: Sequence[tuple[Tracked, int]] = ()


class Updates:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._detail_patches = Patches()
        self.stepping: dict[int, Stepping] = {}
        self.versions: list[tuple[Tracked, int]] = []  # of some leaves, after the last inspected pass

    def install(self, patches: Patches) -> None:
        recorder, guard = self._recorder, self._recorder.guard

        ledger, schedule, switch, listener = recorder.ledger, recorder.schedule, recorder.switch, recorder.listener

        def before(optimizer: torch.optim.Optimizer, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
            if is_traced():
                return
            closure = arguments[1] if len(arguments) > 1 else options.get("closure")
            if schedule.open or self.stepping or closure is not None:
                guard(self._before_step, optimizer, callable(closure), sys._getframe(1))
                return
            try:
                self._before_routine_step(optimizer, sys._getframe(1))
            except Exception as error:
                recorder.fail(error)

        def after(optimizer: torch.optim.Optimizer, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
            if is_traced():
                return
            stepping = self.stepping.get(get_ident())
            if stepping is not None and stepping.frame == id(sys._getframe(1)):
                del self.stepping[get_ident()]
                switch.quiet = not recorder.active
                if stepping.versions or stepping.update is None:
                    guard(self._after_step, stepping)
                if ledger.updates >= listener.update_limit:
                    listener.limit_reached()

        torch_api.hook_updates(patches, before, after)
        intercept(patches, recorder.switch, torch.optim.Optimizer, "add_param_group", self._grows)
        make: Any = torch.nn.Parameter.__new__
        swap: Any = torch.utils.swap_tensors

        @wraps(make)
        def make_parameter(cls: type, *arguments: Any, **options: Any) -> Any:
            parameter = make(cls, *arguments, **options)
            guard(lambda frame: recorder.leaves.track(parameter, recorder.sites.at(frame)), sys._getframe(1))
            return parameter

        @wraps(swap)
        def swap_tensors(first: torch.Tensor, second: torch.Tensor) -> None:
            known = [tensor for tensor in (first, second) if recorder.leaves.find(tensor)]
            for tensor in known:
                recorder.leaves.release(tensor)
            swap(first, second)
            for tensor in known:
                recorder.leaves.resume(tensor)

        patches.attribute(torch.nn.Parameter, "__new__", staticmethod(make_parameter))
        patches.attribute(torch.utils, "swap_tensors", swap_tensors)

    def attend(self, detailed: bool) -> None:
        if not detailed:
            self._detail_patches.undo()
            self._recorder.ledger.cleared_by = None
        elif not self._detail_patches:
            intercept(self._detail_patches, self._recorder.switch, torch.optim.Optimizer, "zero_grad", self._clears)

    def _clears(self, optimizer: torch.optim.Optimizer, name: str, frame: FrameType) -> None:
        self._recorder.ledger.cleared_by = self._recorder.leaves.optimizer(optimizer).fact

    def _grows(self, optimizer: torch.optim.Optimizer, name: str, frame: FrameType) -> None:
        recorder = self._recorder
        recorder.leaves.optimizer(optimizer, recorder.sites.at(frame)).size = -1
        recorder.ledger.restart()
        recorder.request("new optimizer")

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
        self._recorder.switch.quiet = False
        return None

    def _before_routine_step(self, optimizer: torch.optim.Optimizer, frame: FrameType) -> None:
        """A step with no closure, between inspections: the common case, kept short."""
        recorder = self._recorder
        tracked = recorder.leaves.optimizer(optimizer)
        sentinel = tracked.sentinel.tensor() if tracked.sentinel else None
        if sentinel is None or tracked.waiting or tracked.size < 0 or torch_api.overrides_functions(sentinel):
            recorder.guard(self._before_step, optimizer, False, frame)
            return
        site, fact = recorder.sites.at(frame.f_back), tracked.fact
        fact.last_update = recorder.ledger.add_update(site, fact)
        fact.updates += 1
        self.stepping[get_ident()] = Stepping(tracked, id(frame), site, fact.last_update)
        recorder.switch.quiet = True
        if torch_api.read_grad(sentinel) is None:
            recorder.request("no gradient")

    def _before_step(self, optimizer: torch.optim.Optimizer, has_closure: bool, frame: FrameType) -> None:
        recorder = self._recorder
        tracked = recorder.leaves.optimizer(optimizer)
        if tracked.size < 0 or recorder.schedule.open:
            recorder.leaves.enrol(tracked)
        if self._current(frame.f_back):  # a subclass or a wrapper hands on to another `step`
            tracked.fact.updates += 1
            recorder.leaves.count_idle(tracked)
            return
        stepping = self.stepping[get_ident()] = Stepping(tracked, id(frame), recorder.sites.at(frame.f_back))
        if recorder.schedule.open:
            living = ((member, member.tensor()) for member in tracked.members)
            stepping.versions = [(m, torch_api.version_of(tensor)) for m, tensor in living if tensor is not None]
        if not has_closure:  # a closure is the program's own code, and its gradients are yet to come
            self._record(stepping)
            recorder.switch.quiet = True

    def _record(self, stepping: Stepping) -> Update:
        recorder, tracked = self._recorder, stepping.tracked
        update = stepping.update = tracked.fact.last_update = recorder.begin_update(stepping.site, tracked.fact)
        tracked.fact.updates += 1
        if tracked.waiting:
            recorder.leaves.count_idle(tracked)
        if recorder.schedule.open:
            tensors = ((member.fact, member.tensor()) for member in tracked.members)
            grads = {leaf: torch_api.read_grad(tensor) for leaf, tensor in tensors if tensor is not None}
            update.leaves = {leaf for leaf, grad in grads.items() if grad is not None}
            zero = frozenset(leaf for leaf in update.leaves if recorder.is_empty(grads[leaf]))
            if zero:
                recorder.emit(Cleared(zero, None, certain=False))
            recorder.emit(update)
        return update

    def _after_step(self, stepping: Stepping) -> None:
        update = stepping.update or self._record(stepping)
        for member, version in stepping.versions:
            tensor = member.tensor()
            if tensor is not None and member.fact in update.leaves and torch_api.version_of(tensor) == version:
                member.fact.silent_update = update

    def before_pass(self, frame: FrameType) -> bool:
        """Notice updates that no hook saw, such as `torch._foreach_add_`. Returns whether a closure is running."""
        recorder = self._recorder
        if self.stepping and self._current(frame):
            recorder.switch.quiet = False
            return True
        site = recorder.accesses.last_read
        for at, (member, version) in enumerate(self.versions):
            tensor = member.tensor()
            if site is not None and tensor is not None and torch_api.version_of(tensor) != version:
                self.versions[at] = member, torch_api.version_of(tensor)
                if not recorder.ledger.updated or recorder.schedule.open:
                    recorder.accesses.changed_by_hand(member, site, False)
                if not recorder.schedule.open:
                    break  # one is enough to count the step
        return False

    def after_pass(self, walk: Walk) -> None:
        leaves = self._recorder.leaves
        for tracked in leaves.optimizers():
            if tracked.size < 0:
                leaves.enrol(tracked)
        # Only a program that reads gradients can be updating by hand.
        loose = [tensor for leaf, tensor in walk.tensors.items() if not leaf.optimizers]
        wanted = self._recorder.accesses.last_read is not None or self._recorder.ledger.passes == 1
        self.versions = [(leaves.track(tensor), torch_api.version_of(tensor)) for tensor in loose if wanted]
