"""Hand events to the listener, in an order that makes sense to it."""

from __future__ import annotations

from collections.abc import Callable

from gradwhy.hooks import torch_api
from gradwhy.hooks.clock import here
from gradwhy.hooks.guard import Guard
from gradwhy.observe.running import RunningPass
from gradwhy.trace.events import Event


class Outlet:
    def __init__(self, guard: Guard, deliver: Callable[[Event], None]) -> None:
        self._guard, self.deliver = guard, deliver
        self.running: dict[int, RunningPass] = {}  # in a window, by thread

    def emit(self, event: Event) -> None:
        running = self.running.get(here.line.thread) or self.outer_pass()
        if running is not None:
            running.during.append(event)  # a hook's doing; it follows the pass that caused it
        else:
            with self._guard.lock:
                self.deliver(event)

    def outer_pass(self) -> RunningPass | None:
        """The pass that we are inside. An accelerator runs it in a thread of its own."""
        if not self.running or not torch_api.inside_backward():
            return None
        return self.running.get(here.line.thread) or next(iter(self.running.values()), None)
