"""Choose between waiting for a loss, and reading it after its pass has been queued.

Either the host or the device has time to spare. Where kernels are small, a wait is short. Where they are large, a wait
would leave the device idle, but there is time to note every call, so that a bad step can be replayed.
"""

from __future__ import annotations

from time import perf_counter

import torch

from gradwhy.hooks import transfers
from gradwhy.hooks.readings import item
from gradwhy.observe.tape import Excerpt
from gradwhy.observe.tracer import Tracer
from gradwhy.record.schedule import Schedule

_LEAST_WAIT, _A_CALL = 1e-3, 12e-6  # seconds: what is worth saving, and what it costs to note one call
_LATE_PASSES = 63  # after which the wait is measured again
_LONG_WAITS = 2  # in a row
_MOST_MISSES = 3  # steps in a row that could not have been replayed


class Lag:
    """Call `wait_for` inside `values.unseen`."""

    def __init__(self, schedule: Schedule, tracer: Tracer) -> None:
        self._schedule, self._tracer = schedule, tracer
        self.left = 0  # passes whose loss is to be read late
        self.is_timed = False  # the last loss was on a device that may lag
        self.long_waits = self._misses = 0

    def wait_for(self, loss: torch.Tensor) -> float:
        began = perf_counter()
        value = float(item(loss))
        self.is_timed = transfers.runs_apart(loss) and self._misses < _MOST_MISSES
        if self.is_timed and not self._schedule.open:
            is_long = perf_counter() - began > max(_LEAST_WAIT, _A_CALL * self._schedule.calls)
            self.long_waits = self.long_waits + 1 if is_long else 0
            self.left = _LATE_PASSES if self.long_waits >= _LONG_WAITS else 0
        return value

    def excerpt_for(self, loss: torch.Tensor) -> Excerpt | None:
        """What would tell as much of a bad loss as its graph does, which the pass frees. Without it, wait."""
        excerpt = self._tracer.tape.excerpt(loss)
        if isinstance(excerpt, str) or not excerpt.is_closed:
            self.left, self._misses = 0, self._misses + 1
            return None
        self.left, self._misses = self.left - 1, 0
        return excerpt

    def give_up(self) -> None:
        """After a bad loss. More may come, and their graphs are searched whole."""
        self.left, self.long_waits, self._misses = 0, 0, _MOST_MISSES
