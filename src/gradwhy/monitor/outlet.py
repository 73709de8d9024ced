"""Hand events to the listener, in an order that makes sense to it."""

from __future__ import annotations

from collections.abc import Callable

from gradwhy.hooks import torch_api
from gradwhy.hooks.clock import here
from gradwhy.hooks.guard import Guard
from gradwhy.observe.gradient_uses import GradientUses
from gradwhy.observe.running import RunningPass
from gradwhy.trace.events import Event, OfOneGradient, Read
from gradwhy.trace.leaves import Update

_MOST_WAITING = 100_000


class Outlet:
    def __init__(self, guard: Guard, deliver: Callable[[Event], None], uses: GradientUses) -> None:
        self._guard, self._deliver, self._uses = guard, deliver, uses
        self.running: dict[int, RunningPass] = {}  # in a window, by thread
        self._waiting: list[Event] = []  # from a read of `.grad` on, until the trace has shown what that was for

    def emit(self, event: Event) -> None:
        running = self.running.get(here.line.thread) or self.outer_pass()
        is_small = isinstance(event, OfOneGradient) or (type(event) is Update and not event.optimizer)
        if running is not None:
            running.during.append(event)  # a hook's doing; it follows the pass that caused it
        elif is_small and (self._waiting or type(event) is Read) and len(self._waiting) < _MOST_WAITING:
            self._waiting.append(event)
        else:
            with self._guard.lock:
                self.deliver(event)

    def deliver(self, event: Event) -> None:
        self.flush()
        self._hand_on(event)

    def flush(self) -> None:
        if self._waiting or self._uses.sources:
            self._uses.settle()
            waiting, self._waiting = self._waiting, []
            for event in waiting:
                self._hand_on(event)

    def _hand_on(self, event: Event) -> None:
        if type(event) is Read and not event.by_hook:
            event = event._replace(purpose=self._uses.purpose_at(event.site))
            if event.leaf is not None and event.site in event.leaf.gradient_reads:
                event.leaf.gradient_reads[event.site] = event.purpose
        self._deliver(event)

    def outer_pass(self) -> RunningPass | None:
        """The pass that we are inside. An accelerator runs it in a thread of its own."""
        if not self.running or not torch_api.inside_backward():
            return None
        return self.running.get(here.line.thread) or next(iter(self.running.values()), None)
