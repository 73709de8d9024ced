"""Stand around autograd's engine, and enter every backward pass in the ledger."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial, wraps
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from gradwhy.hooks import clock, compiling, error_words, torch_api
from gradwhy.hooks.function_mode import modes_on, pause_tracing
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.patches import Patches
from gradwhy.hooks.torch_api import AutogradNode
from gradwhy.model.errors import UpdateLimit
from gradwhy.model.wrappers import unseen_by_warnings
from gradwhy.monitor.by_hand import UpdatesByHand
from gradwhy.monitor.finite.calls import Watched
from gradwhy.monitor.finite.watch import FiniteWatch
from gradwhy.monitor.inspection import Inspection
from gradwhy.monitor.lifetimes import CANARY_EVERY, Lifetimes
from gradwhy.monitor.optimizers import Optimizers
from gradwhy.monitor.probes.watch import Probes
from gradwhy.monitor.procedure.replicas import Replicas
from gradwhy.monitor.windows import Windows
from gradwhy.observe.derivatives import Derivatives, EngineStart
from gradwhy.observe.running import RunningPass
from gradwhy.observe.walks import node_of, sequence_of
from gradwhy.record.ledger import LedgerRow
from gradwhy.record.records import Records
from gradwhy.trace.events import Crash
from gradwhy.trace.leaves import Pass
from gradwhy.trace.places import Site

if TYPE_CHECKING:
    from gradwhy.monitor.trial.measures import Measures
    from gradwhy.observe.mapping import Mapper

Crashed = Callable[[BaseException, Site, Callable[[], Crash]], None]  # the facts are gathered only if asked for


@dataclass(eq=False, repr=False)
class Passes:
    records: Records
    guard: Guard
    windows: Windows
    inspection: Inspection
    optimizers: Optimizers
    by_hand: UpdatesByHand
    lifetimes: Lifetimes
    crashed: Crashed
    mapper: Mapper | None
    finite: FiniteWatch | None
    trial: Measures | None
    replicas: Replicas | None
    probes: Probes | None
    _explained: int = 0  # the id of an error that a pass inside the present one has raised
    _derivatives: Derivatives = field(default_factory=Derivatives)

    def install(self, patches: Patches, limit: UpdateLimit) -> None:
        torch_api.wrap_engine(patches, lambda engine: self._wrap(engine, limit))

    def _wrap(self, engine: Callable[..., Any], limit: UpdateLimit) -> Callable[..., Any]:
        # Between a loop's operations the caches are cold and every Python call costs about a microsecond,
        # so a pass that is not inspected makes as few as it can.
        guard, ledger, schedule = self.guard, self.records.ledger, self.records.schedule
        (most_updates, limit_reached), lock, trial = limit, guard.lock, self.trial
        finite, slopes, windows, at_home = self.finite, self.inspection.slopes, self.windows, self._derivatives.at_home

        replicas, droughts, probes = self.replicas, slopes.droughts, self.probes

        @wraps(engine)
        @unseen_by_warnings
        def run(roots: Any, *arguments: Any, **options: Any) -> Any:
            if ledger.updates >= most_updates:
                limit_reached()
            row = running = watched = nested = start = None
            resume = pause_tracing() if modes_on or schedule.tracing else None
            has_paused = False
            try:
                if not guard.active or (roots and type(roots[0]) is not torch.Tensor and compiling.is_compiling()):
                    pass
                elif torch_api.current_task() != -1:
                    nested = guard.attempt(self.inspection.nested, roots, arguments, options, sys._getframe(1))
                else:
                    with lock:
                        backward, row, root, shape = self._note(roots, arguments, options, sys._getframe(1))
                    if schedule.open:
                        running = guard.attempt(self.inspection.begin, RunningPass(backward, row, roots, arguments[3]))
                    elif has_paused := windows.dates_all_nodes:
                        guard.attempt(windows.pause, backward)
                    if replicas is not None and ledger.updates >= replicas.due:
                        guard.attempt(replicas.before_pass)
                    if trial is not None:
                        trial.before_pass(
                            self.records, guard, running or RunningPass(backward, row, roots, arguments[3])
                        )
                    if running is not None:
                        if self.mapper is not None:
                            self.mapper.before_pass(running, engine, arguments[0])
                        guard.attempt(slopes.before_pass, running, self.inspection.saved)
                        if probes is not None:
                            guard.attempt(probes.before_pass, running)
                    if finite is not None:
                        watched = finite.before(backward, roots, root, shape)
                    if backward.creates_graph and backward.site not in at_home and not compiling.compiles_autograd():
                        start = guard.attempt(EngineStart, filter(None, map(node_of, roots)))
            except Exception as error:
                guard.fail(error)
            try:
                result = engine(roots, *arguments, **options)
            except BaseException as error:
                if row is not None:
                    running = running or RunningPass(backward, row, roots, arguments[3])
                    guard.attempt(self._failed, running, watched, error, sys._getframe(1))
                elif nested is not None:
                    guard.attempt(self._failed_inside, nested, error, sys._getframe(1))
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                if resume is not None:
                    resume()
                raise
            finally:
                if start is not None:
                    start.hooks.remove()
                if has_paused:
                    guard.attempt(windows.resume)
            if row is not None:
                if start is not None:
                    guard.attempt(self._date_derivatives, backward, start, roots, result, watched)
                if backward.creates_graph or torch_api.next_number() != row.end_number:
                    row.finish()
                if running is not None:
                    guard.attempt(self.inspection.end, running, result)
                elif ledger.step >= schedule.due_step or ledger.passes >= schedule.due_pass:
                    guard.attempt(windows.reopen, True)
                if slopes.watched and running is None:
                    guard.attempt(slopes.between_windows, roots)
                if (
                    ledger.passes >= droughts.due
                    and running is None
                    and guard.attempt(droughts.begins, backward, roots)
                ):
                    guard.attempt(windows.request, "gradients of zero")
                if watched is not None and finite is not None:
                    finite.after(watched, arguments[3], result)
                if running is not None and probes is not None:
                    guard.attempt(probes.after_pass, running)
            elif nested is not None:
                guard.attempt(self.inspection.end_nested, nested)
            if resume is not None:
                resume()
            return result

        return run

    def _date_derivatives(
        self, backward: Pass, start: EngineStart, roots: Any, result: Any, watched: Watched | None
    ) -> None:
        self._derivatives.note(backward, start, list(filter(None, map(node_of, roots))), result)
        if watched is not None:
            watched.first_number = start.number

    def _note(
        self, roots: Any, arguments: tuple[Any, ...], options: dict[str, Any], frame: FrameType
    ) -> tuple[Pass, LedgerRow, AutogradNode, Hashable]:
        records, retains = self.records, arguments[1]
        ledger, schedule = records.ledger, records.schedule
        in_closure = bool(
            (self.optimizers.stepping or self.by_hand.versions) and self.guard.attempt(self._catch_up, frame)
        )
        is_plain = len(roots) == 1 and type(roots[0]) is torch.Tensor and not torch_api.overrides_functions(roots[0])
        root = roots[0].grad_fn if is_plain else None
        sequence = None if root is None else sequence_of(root) if clock.has_offsets else torch_api.number_of(root)
        site = records.sites.at(frame)
        backward, row = ledger.add_pass(site, sequence, retains, arguments[2], options["accumulate_grad"], in_closure)
        shape = row.shape, retains
        if shape not in self.lifetimes.usual:
            if schedule.is_new(shape):
                self.windows.request("new call" if schedule.is_new((site, retains)) else "new graph")
            self.lifetimes.note_unusual(shape)
        if not ledger.passes % CANARY_EVERY and root is not None and self.lifetimes.wanted:
            self.lifetimes.leave_canary(root, backward)
        return backward, row, root, shape

    def _catch_up(self, frame: FrameType) -> bool:
        """Whether the pass at this frame runs in a closure. If not, any update that went unseen is noted first."""
        if self.optimizers.enter_closure(frame):
            return True
        self.by_hand.catch_up()
        return False

    def _failed(self, running: RunningPass, watched: Watched | None, error: BaseException, frame: FrameType) -> None:
        running.row.finish()
        if watched is not None and watched.wires is not None:
            watched.wires.remove()
        self.inspection.abandon(running)
        if self.probes is not None:
            self.probes.abandon(running)
        if isinstance(error, Exception) and error_words.is_a_devices(error):  # no value can be read any more
            return self.guard.fail(error)
        explained, self._explained = self._explained == id(error), 0
        if isinstance(error, Exception) and not explained and not self._blame_a_value(running, watched, error):
            self._report(running, error, frame)
        self.windows.apply()

    def _failed_inside(self, nested: RunningPass, error: BaseException, frame: FrameType) -> None:
        """The error will leave the outer pass too, whose graph says nothing of it."""
        if error_words.crash_kind(error) is not None:
            self._explained = id(error)
            self._report(nested, error, frame)

    def _blame_a_value(self, running: RunningPass, watched: Watched | None, error: BaseException) -> bool:
        if watched is None or self.finite is None or not error_words.is_anomaly_error(error):
            return False
        if trouble := self.finite.hindsight.in_failed_pass(watched):
            site, step = running.backward.site, running.backward.step
            crash = Crash("non-finite", str(error), site, step, self.records.history(), trouble=trouble)
            self.crashed(error, site, lambda: crash)
        return trouble is not None

    def _report(self, running: RunningPass, error: BaseException, frame: FrameType) -> None:
        from gradwhy.monitor.crashes import crash_in_backward  # a healthy run does without

        kind = error_words.crash_kind(error)
        kind = "in-backward" if kind in (None, "none-used") else kind
        kind = "overwritten" if error_words.is_about_a_stale_view(error) else kind  # here it is a saved one
        gather = partial(
            crash_in_backward, self.records, self.inspection.saved, running, kind, error, frame, self.windows.tracer
        )
        self.crashed(error, running.backward.site, gather)
