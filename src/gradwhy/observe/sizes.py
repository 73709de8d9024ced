"""What only the map of a trial reads: the values of terms, how far an update moves a weight, and its dead units."""

from __future__ import annotations

import math
import os

import torch

from gradwhy.hooks import readings, snapshots, values
from gradwhy.trace.leaves import Leaf

_SAMPLE = 4096  # values of a weight
_FEWEST, _LATEST = 3, 16  # updates, in none of which a dead unit has had a gradient
_LAYERS = (("linear.py", "forward"), ("conv.py", "_conv_forward"))  # not a table, nor a transposed convolution


def mean_of(tensor: torch.Tensor) -> float | None:
    if type(tensor) is not torch.Tensor or not tensor.numel() or not readings.has_plain_values(tensor):
        return None
    with values.unseen():
        return float(readings.item(tensor.mean()))


def sample_of(weight: torch.Tensor) -> torch.Tensor | None:
    """Call this and the rest inside `values.unseen`."""
    if not weight.numel() or not readings.has_plain_values(weight):
        return None
    return (
        values.every_nth(weight, snapshots.stride_for(weight.numel(), _SAMPLE), _SAMPLE).to("cpu", copy=True).double()
    )


def move_of(before: torch.Tensor | None, weight: torch.Tensor) -> tuple[float, float] | None:
    """The norm of the change and that of the old values, estimated for the whole weight."""
    now = sample_of(weight)
    if before is None or now is None or now.shape != before.shape:
        return None
    factor = math.sqrt(weight.numel() / len(now))
    return factor * float((now - before).norm()), factor * float(before.norm())


def _has_a_row_a_unit(leaf: Leaf) -> bool:
    call = leaf.calls.get("with-grad")
    layer = call.site.library if call else None
    return len(leaf.shape) > 1 and layer is not None and (os.path.basename(layer.file), layer.function) in _LAYERS


class Sizes:
    def __init__(self) -> None:
        self._idle: dict[Leaf, tuple[int, torch.Tensor]] = {}  # the updates seen, and for each unit how many in a row

    def forget(self) -> None:
        """Units may die or come back in the steps that are not measured."""
        self._idle.clear()

    def note_gradient(self, leaf: Leaf, gradient: torch.Tensor) -> None:
        if _has_a_row_a_unit(leaf) and gradient.numel() and readings.has_plain_values(gradient):
            axes = tuple(range(1, gradient.dim()))
            is_idle = ((gradient.amax(axes) == 0) & (gradient.amin(axes) == 0)).cpu()
            seen, idle = self._idle.get(leaf, (0, torch.zeros(1, device="cpu")))
            self._idle[leaf] = seen + 1, (idle + 1) * is_idle

    def dead_units(self, leaf: Leaf) -> tuple[int, int] | None:
        seen, idle = self._idle.get(leaf, (0, None))
        return None if idle is None or seen < _FEWEST else (int((idle >= min(seen, _LATEST)).sum()), len(idle))
