"""What is known of each backward call, and of the pass that is running."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gradwhy.hooks.transfers import Transfer
from gradwhy.monitor.finite.routes import Held
from gradwhy.monitor.finite.tripwires import Tripwires
from gradwhy.observe.regions import RegionCall
from gradwhy.observe.tape import Excerpt
from gradwhy.trace.leaves import Pass
from gradwhy.trace.nan_origins import Limit, NanOrigin, NotFinite

_RECENT = 64  # losses


@dataclass(eq=False, repr=False, slots=True)
class BackwardCall:
    first: tuple[int, float] | None = None  # a finite loss, after its step
    losses: deque[tuple[int, float]] = field(default_factory=lambda: deque(maxlen=_RECENT))
    passes: int = 0  # of those that took no shortcut
    bad_losses: int = 0
    hooks_all: bool = False  # in its next pass

    def note(self, step: int, loss: float) -> None:
        self.first = self.first or (step, loss)
        self.losses.append((step, loss))

    def history(self) -> tuple[tuple[int, float], ...]:
        return tuple(dict.fromkeys(filter(None, (self.first, *self.losses))))


@dataclass(eq=False, repr=False, slots=True)
class Watched:
    """A pass between its start and its end. It holds live nodes, and so must not outlive the call."""

    backward: Pass
    call: BackwardCall
    roots: Any
    loss: float | None
    wires: Tripwires | None = None
    held: Held | None = None  # in a pass without wires
    regions: Sequence[RegionCall] = ()
    transfer: Transfer | None = None  # of a loss that is read after the pass
    excerpts: Sequence[Excerpt | Limit] = ()  # that may show where a bad loss was born
    nan_origin: NanOrigin | None = None  # of a loss that is not finite
    first_number: int | None = None  # that the engine gave, where it may have a thread of its own

    def trouble(self, nan_origin: NanOrigin) -> NotFinite:
        backward = self.backward
        return NotFinite(nan_origin, "loss", backward.step, backward.site, self.loss, losses=self.call.history())
