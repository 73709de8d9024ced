"""Put the parts of the recorder together, hook them into torch, and take them out again."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import torch

from gradwhy.hooks import compiling, error_words
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import step_aside
from gradwhy.hooks.patches import Patches
from gradwhy.model.errors import UpdateLimit
from gradwhy.monitor.by_hand import UpdatesByHand
from gradwhy.monitor.cuda_graphs import Replays
from gradwhy.monitor.finite.harm import spoiled_weights
from gradwhy.monitor.finite.watch import FiniteWatch
from gradwhy.monitor.gradients import Gradients
from gradwhy.monitor.inspection import Inspection
from gradwhy.monitor.lifetimes import Lifetimes
from gradwhy.monitor.loaders import watch_loaders
from gradwhy.monitor.losses import CallLosses
from gradwhy.monitor.optimizers import Optimizers
from gradwhy.monitor.outlet import Outlet
from gradwhy.monitor.parameters import Parameters
from gradwhy.monitor.passes import Crashed, Passes
from gradwhy.monitor.probes.watch import Probes
from gradwhy.monitor.procedure.watch import ProcedureWatch
from gradwhy.monitor.recording import LiveRecording
from gradwhy.monitor.stalls import Stalls
from gradwhy.monitor.windows import Windows
from gradwhy.monitor.writes import Writes
from gradwhy.observe.slopes import Slopes
from gradwhy.observe.tracer import Tracer
from gradwhy.observe.weights import WeightChanges
from gradwhy.record.records import Records
from gradwhy.source import ownership
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, Event
from gradwhy.trace.recording import PROBES, Need
from gradwhy.trace.replicas import Board

if TYPE_CHECKING:
    from gradwhy.monitor.trial.measures import Measures
    from gradwhy.observe.mapping import Mapper
    from gradwhy.trace.measurements import MapListener


class Listener(NamedTuple):
    observe: Callable[[Event], None]
    crashed: Crashed
    recording_failed: Callable[[Exception, str | None], None]  # with the reason, if that is no bug of ours
    find_board: Callable[[], Board | None]
    maps: MapListener | None = None
    trial: Measures | None = None


def _mapper(records: Records, guard: Guard, tracer: Tracer, listener: Listener) -> Mapper:
    from gradwhy.observe.mapping import Mapper  # `gradwhy run` does without

    return Mapper(records, guard, tracer, listener.maps, listener.trial)


class Recorder:
    def __init__(
        self,
        listener: Listener,
        source: Workspace,
        needs: frozenset[Need],
        limit: UpdateLimit,
        is_undecided: Callable[[], bool],
    ) -> None:
        self._listener, self._limit, self._source = listener, limit, source
        self._patches = Patches()
        self.parameters_not_finite = 0
        guard = self.guard = Guard(self._fail)
        records = self.records = Records(source, needs)
        tracer = self.tracer = Tracer(records, guard, lambda *write: self._writes.note(*write))
        outlet = self._outlet = Outlet(guard, listener.observe, tracer.gradient_uses)
        windows = self._windows = Windows(records, guard, outlet, tracer, is_undecided)
        self.replays = Replays(records.ledger, windows)
        gradients = Gradients(records, guard, outlet, tracer.gradient_uses)
        by_hand = UpdatesByHand(records, outlet, gradients)
        procedure = self._procedure = ProcedureWatch(records, guard, windows, outlet.emit, listener.find_board)
        self._writes: Writes = Writes(records, guard, by_hand, source, procedure.note_write)
        weights = self.weights = WeightChanges(records)
        mapper = self.mapper = _mapper(records, guard, tracer, listener) if listener.maps or listener.trial else None
        finite = self._finite = FiniteWatch(records, guard, outlet, windows) if Need.FINITE in needs else None
        self._parameters = Parameters(
            records, guard, windows, finite.forget_calls if finite else lambda: None, procedure.note_parameter
        )
        harm = finite.harm if finite else None
        stalls = self._stalls = Stalls(records) if Need.STALLS in needs else None
        slopes = Slopes(records)
        optimizers = self._optimizers = Optimizers(
            records, guard, outlet, windows, gradients, weights, mapper, harm, stalls, procedure.successions
        )
        lifetimes = self._lifetimes = Lifetimes(records, guard, windows, outlet)
        inspection = self.inspection = Inspection(
            records, outlet, windows, gradients, by_hand, lifetimes, weights, mapper, slopes, procedure.review
        )
        is_free = bool(listener.maps and listener.maps.in_trial)
        probes = Probes(records, guard, windows, outlet.emit, is_free or bool(listener.trial), is_free)
        self.probes = None if needs.isdisjoint(PROBES) else probes
        self._passes = Passes(
            records,
            guard,
            windows,
            inspection,
            optimizers,
            by_hand,
            lifetimes,
            listener.crashed,
            mapper,
            finite,
            listener.trial,
            procedure.replicas,
            self.probes,
        )
        self.recording = LiveRecording(records, inspection, lifetimes, stalls, tracer)
        self._gradients = gradients
        windows.followers = [
            weights.attend,
            self._writes.attend,
            gradients.attend,
            *([mapper.attend] if mapper else ()),
        ]

    def start(self) -> None:
        ownership.add_library(os.path.dirname(torch.__file__))
        self.guard.active, self.guard.quiet = True, False
        self.guard.stepping.clear()
        self.guard.attempt(self._install, self._patches)

    def _install(self, patches: Patches) -> None:
        compiling.hide_the_recorder()
        compiling.while_compiling(patches, step_aside)  # it reads the class, and would take ours for overrides
        self.inspection.install(patches)
        if self._finite:
            self._finite.install(patches, self.inspection.saved)
        if self._stalls:
            self._stalls.install(patches, self.guard)
        self._passes.install(patches, self._limit)
        self._optimizers.install(patches, self._limit)
        self._writes.install(patches)
        self._parameters.install(patches)
        self._procedure.install(patches)
        self._lifetimes.install(self.inspection.saved)
        self.replays.install(patches, self.guard)
        watch_loaders(patches, self.records, self.guard)
        if self.probes:
            self.probes.install(patches)
        if self.mapper:
            self.mapper.install(self.inspection.saved)
        self._windows.install(patches)
        if self._listener.maps:  # a test or a cell may cut a tensor before it makes a parameter or a node
            self.tracer.follow()

    def stop(self) -> None:
        self.guard.switch_off()
        self._windows.stamp_nodes(False)
        self.tracer.stop()
        if self._finite:
            self._finite.forget_calls()
        self._writes.stop()
        self._gradients.stop()
        self._patches.undo()

    def look_closely(self) -> None:
        """Open a window now."""
        self.guard.attempt(self._windows.reopen)

    def _fail(self, error: Exception) -> None:
        self.stop()
        self._listener.recording_failed(error, error_words.of_the_hardware(error))

    def crash_of(self, error: BaseException) -> Crash | None:
        """The facts that an error's traceback gives; None if it is not autograd's, nor the doing of a NaN."""
        from gradwhy.monitor.crashes import crash_outside_backward  # a healthy run does without

        return crash_outside_backward(self.records, self.inspection.saved, error) or self._crash_on_values(error)

    def _crash_on_values(self, error: BaseException) -> Crash | None:
        from gradwhy.monitor.finite.crashes import crash_on_values

        return crash_on_values(self.records, self._finite.hindsight, self._source, error) if self._finite else None

    def finish(self) -> None:
        """Take the last measurements, before the rules hear that the training is over."""
        self._outlet.flush()
        self._procedure.finish()
        self.weights.finish()
        if self._finite:
            self._finite.hindsight.finish()
        if not self._finite or self._finite.harm.reports.latest:  # else they have just been seen to be finite
            self.parameters_not_finite = len(spoiled_weights(self.records))

    def main_loss(self) -> tuple[CallLosses, bool] | None:
        return self.inspection.losses.main(self._finite.calls if self._finite else {})

    @property
    def compiled(self) -> bool:
        return compiling.was_used()
