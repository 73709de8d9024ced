"""What the tracer notes of a few functions, beyond their tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from gradwhy.observe.clipping import clipped_in
from gradwhy.observe.gradient_uses import GradientUses
from gradwhy.observe.modes import FOLLOW_THE_MODE, Modes
from gradwhy.observe.self_copies import TAKE_A_COPY, SelfCopies
from gradwhy.observe.spreads import spread_of
from gradwhy.observe.traced_values import TracedValues
from gradwhy.operations.losses import NORMALISERS, WANTS
from gradwhy.record.records import Records
from gradwhy.trace.calls import Call
from gradwhy.trace.events import Event
from gradwhy.trace.places import Site
from gradwhy.trace.procedure import Clipped
from gradwhy.trace.recording import Need

Note = Callable[[Call, tuple[Any, ...], dict[str, Any], FrameType], None]
_CLAMPS = ("clamp_", "clip_")
_READS_A_SITE = 2
_MOST_READ_SITES = 64


class CallDetails:
    def __init__(self, records: Records, values: TracedValues, uses: GradientUses) -> None:
        self._uses = uses
        self.modes, self._copies = Modes(records), SelfCopies(records, values)
        self.emit: Callable[[Event], None] = lambda event: None
        self._reads: Counter[Site] = Counter()
        self._records = records
        by_need: dict[Need, dict[str, Note]] = {
            Need.LOSS_INPUTS: dict.fromkeys([*WANTS, *NORMALISERS], self._read_values),
            Need.MODES: dict.fromkeys(FOLLOW_THE_MODE, self.modes.before),
            Need.CLIPS: {
                "tensor": self._clips_nothing,
                "zeros": self._clips_nothing,
                **dict.fromkeys(_CLAMPS, self._clamps),
            },
            Need.COPIES: dict.fromkeys(TAKE_A_COPY, lambda *call: self._copies.before(*call[:3])),
        }
        self.notes = {name: note for need in records.needs for name, note in by_need.get(need, {}).items()}

    def settle(self) -> None:
        """Before a pass, and at the end."""
        for event in self._copies.settle():
            self.emit(event)

    def _read_values(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType) -> None:
        if not args or not isinstance(args[0], torch.Tensor):
            return
        axis = args[1] if len(args) > 1 else kwargs.get("dim")
        if call.name in NORMALISERS and type(axis) is int and args[0].dim():
            call.axis = axis % args[0].dim()
        if call.name not in WANTS or not (call.grad_enabled and args[0].requires_grad and args[0].numel()):
            return
        call.takes_logs = bool(kwargs.get("log_target"))
        if self._reads[call.site] < _READS_A_SITE and len(self._reads) < _MOST_READ_SITES:
            self._reads[call.site] += 1
            alike = (one for one in args[:2] if isinstance(one, torch.Tensor) and one.shape == args[0].shape)
            call.spreads = tuple(map(spread_of, alike))

    def _clips_nothing(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType) -> None:
        """With no gradient to look at, `clip_grad_norm_` only makes the 0 that it returns."""
        if "clip" in call.site.via and (event := clipped_in(frame, None, call.site, False, call.tick)):
            self.emit(event)

    def _clamps(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType) -> None:
        leaf = self._uses.owner_of(call.inputs[0]) if call.inputs and call.site.library is None else None
        if leaf is not None:
            bounds = [abs(one) for one in (*args[1:], *kwargs.values()) if isinstance(one, int | float)]
            self.emit(Clipped(leaf, call.site, max(bounds, default=None), False, True, call.tick))
