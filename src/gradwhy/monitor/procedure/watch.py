"""Put together what is watched around the update, as far as the selected rules need it."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from gradwhy.hooks import compiling
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import intercept
from gradwhy.hooks.patches import Patches
from gradwhy.hooks.wrapping import after_each_call
from gradwhy.monitor.procedure.checkpoints import Checkpoints
from gradwhy.monitor.procedure.copies import Copies
from gradwhy.monitor.procedure.replicas import Replicas
from gradwhy.monitor.procedure.successions import Successions
from gradwhy.monitor.windows import Windows
from gradwhy.record.records import Records
from gradwhy.trace.events import Event, Graph
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Need
from gradwhy.trace.replicas import Board


class ProcedureWatch:
    def __init__(
        self,
        records: Records,
        guard: Guard,
        windows: Windows,
        emit: Callable[[Event], None],
        find_board: Callable[[], Board | None],
    ) -> None:
        needs, self._records, self._guard, self._windows = records.needs, records, guard, windows
        self.successions = Successions(records, guard, emit) if Need.SUCCESSIONS in needs else None
        self.replicas = Replicas(records, windows, emit, find_board) if Need.REPLICAS in needs else None
        self._copies = Copies(records, windows, emit) if Need.COPIES in needs else None
        self._checkpoints = Checkpoints(records, windows, emit) if Need.CHECKPOINTS in needs else None
        windows.tracer.details.emit = emit

    def install(self, patches: Patches) -> None:
        guard = self._guard
        if self.successions:
            self.successions.install(patches)
        for part in (self.replicas, self._copies, self._checkpoints):
            if part:
                part.install(patches, guard)
        if self._copies or self._checkpoints:
            after_each_call(patches, guard, [torch.nn.Module], "state_dict", self._note_state)
            after_each_call(patches, guard, [torch.nn.Module], "load_state_dict", self._note_load)
        if checkpoints := self._checkpoints:
            compiling.until_compiling(
                patches,
                lambda shy: intercept(
                    shy, guard, torch.optim.Optimizer, "load_state_dict", lambda *it: checkpoints.note_interest(it[2])
                ),
            )

    def _note_state(self, state: object, arguments: tuple[Any, ...], options: dict[str, Any], frame: FrameType) -> None:
        if self._copies:
            self._copies.note_state(state, frame)
        if self._checkpoints:
            self._checkpoints.note_interest(frame)

    def _note_load(self, result: object, arguments: tuple[Any, ...], options: dict[str, Any], frame: FrameType) -> None:
        state = arguments[1] if len(arguments) > 1 else options.get("state_dict")
        if self._copies:
            self._copies.note_load(arguments[0], state, frame)
        if self._checkpoints:
            self._checkpoints.note_load(arguments[0], state, bool(getattr(result, "missing_keys", ())), frame)

    def note_parameter(self, leaf: Leaf, site: Site) -> None:
        if self._checkpoints and "pretrained" in site.via:
            self._checkpoints.note_loaded(leaf, site)

    def note_write(self, leaf: Leaf, operation: str, site: Site) -> None:
        """Before any write to a weight but an optimizer's."""
        if self._checkpoints:
            self._checkpoints.note_write(leaf, operation, site)
        if self._copies and site.library is None and self._records.ledger.updates:
            self._windows.show(site)
            if operation == "data":
                self._copies.note_rebinding(leaf, site)

    def review(self, graph: Graph) -> None:
        """After an inspected pass."""
        if self._checkpoints:
            self._checkpoints.review(graph.leaves, graph.backward.site)
        if self._copies:
            self._copies.review()

    def finish(self) -> None:
        self._windows.tracer.details.settle()
        if self._copies:
            self._copies.review()
        for part in (self._checkpoints, self.successions, self.replicas):
            if part:
                part.finish()
