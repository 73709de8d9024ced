"""Switch the costly hooks on and off, as the schedule opens and closes a window."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType

import torch

from gradwhy.hooks import compiling, torch_api
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import intercept
from gradwhy.hooks.patches import Patches
from gradwhy.monitor.outlet import Outlet
from gradwhy.observe.tracer import Tracer
from gradwhy.record.records import Records
from gradwhy.record.stamps import MOST_STAMPS
from gradwhy.source.ownership import is_users
from gradwhy.trace.events import Gap
from gradwhy.trace.leaves import Pass
from gradwhy.trace.places import Frame, Site
from gradwhy.trace.recording import Need

_MOST_SHOWN = 32  # lines


class Windows:
    def __init__(
        self, records: Records, guard: Guard, outlet: Outlet, tracer: Tracer, is_undecided: Callable[[], bool]
    ) -> None:
        self._records, self._guard, self._outlet = records, guard, outlet
        self.tracer, self._is_undecided = tracer, is_undecided
        self._node_hook: torch_api.CreationHook | None = None
        self.followers: list[Callable[[bool], None]] = []  # each is told whether a window is open
        self.dates_all_nodes = False  # between windows too: without a stamp, nothing tells which thread made a node
        self._shy: Patches | None = None  # which go when the compiler starts
        self._shown: set[Frame] = set()
        self._passes = 0  # that are running between windows

    def install(self, patches: Patches) -> None:
        if Need.LINES in self._records.needs:
            self._node_hook = torch_api.CreationHook(patches, self._stamp)
        compiling.until_compiling(patches, self._watch_modes)
        self.apply()

    def _watch_modes(self, patches: Patches) -> None:
        """Not `train()`, which many loops call in each step, and which calls itself for each layer."""
        intercept(patches, self._guard, torch.nn.Module, "eval", self._note_eval)
        self._shy = patches

    def _note_eval(self, module: torch.nn.Module, name: str, frame: FrameType) -> None:
        self.request("evaluation")
        if Need.MODES in self._records.needs:
            site = self._records.site_of(frame)
            self.tracer.details.modes.note_eval(module, site)
            if self.tracer.details.modes.has_layers:
                self.show(site)

    def _watch_evaluations(self) -> None:
        """One that forgets `eval()` shows only by switching gradients off. That matters once a layer has a mode."""
        if self._shy and self.tracer.details.modes.has_layers:
            for block in (torch.no_grad, torch.inference_mode):
                intercept(self._shy, self._guard, block, "__enter__", self._note_block)
            self._shy = None

    def _note_block(self, block: object, name: str, frame: FrameType) -> None:
        if frame.f_code.co_name == "decorate_context" and frame.f_back is not None:
            frame = frame.f_back
        if is_users(frame.f_code.co_filename):
            self.show(self._records.sites.near(frame))

    def show(self, site: Site) -> None:
        """Have what follows traced, the first time that the program comes to this line."""
        if site.frame not in self._shown and len(self._shown) < _MOST_SHOWN:
            self._shown.add(site.frame)
            if not self._records.schedule.tracing and self._guard.active:
                self.reopen()
            self.tracer.follow()

    def request(self, reason: str) -> None:
        schedule, ledger = self._records.schedule, self._records.ledger
        if self._guard.active and schedule.request(reason, ledger.step, ledger.passes):
            self.apply()

    def reopen(self, is_due: bool = False) -> None:
        ledger = self._records.ledger
        self._records.schedule.reopen(ledger.step, ledger.passes, is_due)
        self.apply()

    def review(self, nodes: int) -> None:
        """Decide, after a pass of this size, whether the window stays open."""
        schedule, ledger = self._records.schedule, self._records.ledger
        schedule.review(ledger.step, ledger.passes, nodes, self.tracer.calls_before_pass, self._is_undecided())
        if not schedule.open:
            self._outlet.deliver(Gap())
        self._watch_evaluations()
        self.apply()

    def close(self) -> None:
        """What follows cannot be seen."""
        schedule = self._records.schedule
        if schedule.open:
            schedule.open = schedule.stamping = schedule.tracing = False
            self._outlet.emit(Gap())
            self.apply()

    def apply(self) -> None:
        schedule = self._records.schedule
        for follower in self.followers:
            follower(schedule.open)
        self._records.stamps.only_dates = not schedule.stamping
        self.tracer.attend(schedule.tracing and Need.CALLS in self._records.needs and self._guard.active)
        self._stamp_if_due()

    def pause(self, backward: Pass) -> None:
        """For a pass between windows, while all nodes are dated."""
        self._records.stamps.close(backward)
        self._passes += 1
        self.stamp_nodes(False)

    def resume(self) -> None:
        self._passes -= 1
        self._stamp_if_due()

    def _stamp_if_due(self) -> None:
        in_a_pass = self._passes or self._outlet.running or torch_api.inside_backward()
        self.stamp_nodes((self._records.schedule.stamping or self.dates_all_nodes) and not in_a_pass)

    def stamp_nodes(self, wanted: bool) -> None:
        if self._node_hook is not None:
            self._node_hook.enable(wanted)

    def _stamp(self) -> list[str]:
        stamps = self._records.stamps
        try:
            if stamps.made >= MOST_STAMPS:
                self.stamp_nodes(False)
            if self._guard.quiet or compiling.is_compiling():
                return []
            if not stamps.only_dates:
                self.tracer.follow()
            frame = sys._getframe(2)
            if frame.f_code is torch_api.APPLY and self._records.schedule.tracing:
                self._guard.note(self.tracer.functions.begin, frame)
            return stamps.stamp(frame)
        except Exception as error:
            self._guard.fail(error)
            return []
