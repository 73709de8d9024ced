"""How far two runs of the unchanged program differ. Accelerators, threads and the clock can make them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

from gradwhy.model.trials import Loss, Trial

_MARGIN = 10  # two runs give one sample of the noise, and the next may be larger
_MOST = 1e-2  # of a margin, beyond which it would hide an edit that changes the result
_AHEAD = 3  # passes whose noise counts too, since two runs may agree by chance


class Noise(NamedTuple):
    """The relative differences that noise explains, at one pass."""

    values: float = 0.0
    gradients: float = 0.0  # of the largest
    weights: float = 0.0

    @property
    def is_too_large(self) -> bool:
        return max(self.values, self.gradients) > _MOST


def noise_between(first: Trial, second: Trial) -> list[Noise]:
    """For each pass. It never falls."""
    each = (_margins(one, other) for one, other in zip(first.losses, second.losses, strict=False))
    so_far = list(accumulate(each, lambda before, now: Noise(*map(max, before, now))))
    return [
        next((later for later in reversed(so_far[at : at + 1 + _AHEAD]) if not later.is_too_large), noise)
        for at, noise in enumerate(so_far)
    ]


def _margins(one: Loss, other: Loss) -> Noise:
    largest = max((one.norms or {}).values(), default=0.0)
    gaps = _gap(one.value, other.value), _widest(one.norms, other.norms, largest), _widest(one.weights, other.weights)
    return Noise(*(_MARGIN * gap for gap in gaps))


def _widest(first: Mapping[int, float] | None, second: Mapping[int, float] | None, scale: float = 0.0) -> float:
    if not (first and second):
        return 0.0
    return max((_gap(first[key], second[key], scale) for key in first.keys() & second.keys()), default=0.0)


def _gap(first: float, second: float, scale: float = 0.0) -> float:
    if first == second or (math.isnan(first) and math.isnan(second)):
        return 0.0
    return abs(first - second) / max(abs(first), abs(second), scale) if math.isfinite(first - second) else math.inf
