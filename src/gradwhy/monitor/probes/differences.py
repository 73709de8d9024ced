"""Slopes by finite differences, in float64 where the forward takes that."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import torch

from gradwhy.monitor.probes.forwards import Forward, Inputs
from gradwhy.observe.replay import Refused
from gradwhy.observe.tape import Slot


class Slope(NamedTuple):
    value: float  # of the outputs, weighted by the incoming gradient
    for_ones: float
    doubt: float  # how far the slopes on either side differ


class Differences:
    def __init__(self, forward: Forward, inputs: Inputs, incoming: Sequence[torch.Tensor]) -> None:
        self._forward, self._incoming = forward, incoming
        for dtype in (torch.float64, torch.float32, None):
            with suppress(Refused, TypeError):  # some devices have no float64
                self._inputs = {slot: one.to(dtype) if one.is_floating_point() else one for slot, one in inputs.items()}
                self.middle = forward(self._inputs)
                return
        raise Refused("not-repeated")

    def along(self, slot: Slot, direction: torch.Tensor) -> Slope:
        value = self._inputs[slot]
        coarsest = max(torch.finfo(one.dtype).eps for one in (value, *self.middle) if one.is_floating_point())
        step = max(1e-3, coarsest ** (1 / 3)) * (float(value.abs().mean()) or 1.0) / float(direction.abs().amax())
        sides = []
        for sign in (step, -step):
            results = self._forward(self._inputs | {slot: value + sign * direction.to(value)})
            rises = [(one - middle).float() / sign for one, middle in zip(results, self.middle, strict=True)]
            weighted = sum(float((rise * own).sum()) for rise, own in zip(rises, self._incoming, strict=True))
            sides.append((weighted, sum(float(rise.sum()) for rise in rises)))
        (right, right_ones), (left, left_ones) = sides
        return Slope((right + left) / 2, (right_ones + left_ones) / 2, abs(right - left))


def uneven(like: torch.Tensor) -> torch.Tensor:
    """Numbers between -1 and 1 without a pattern. They use up no generator."""
    numbers = torch.arange(like.numel(), device=like.device) % 4099
    return (numbers * numbers % 4099).float().sin().view(like.shape)
