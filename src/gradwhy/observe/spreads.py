"""Tell probabilities, their logarithms and other values apart, by a few rows of a tensor."""

from __future__ import annotations

from collections.abc import Callable

import torch

from gradwhy.hooks import readings, values
from gradwhy.trace.calls import Spread

_CORNER = 256  # values, about
_ROWS = 4  # along each axis
_ZERO = 1e-4  # a logarithm of 1 may round to above 0


def spread_of(tensor: torch.Tensor) -> Spread | None:
    """None if its values cannot be read."""
    if type(tensor) is not torch.Tensor or not tensor.dim() or not readings.has_plain_values(tensor):
        return None
    with values.unseen():
        side = max(2, round(_CORNER ** (1 / tensor.dim())))
        low, high = torch.stack(torch.aminmax(tensor[(slice(side),) * tensor.dim()].float())).tolist()
        if low >= 0 and high <= 1:
            return Spread(low, high, _axes(tensor, lambda rows, axis: rows.sum(axis)))
        if high <= _ZERO:
            return Spread(low, high, _axes(tensor, lambda rows, axis: rows.exp().sum(axis)))
        return Spread(low, high, frozenset())


def _axes(tensor: torch.Tensor, total: Callable[[torch.Tensor, int], torch.Tensor]) -> frozenset[int]:
    """Those along which the first few rows have a total of 1."""
    found, tolerance = set(), max(1e-3, 4 * torch.finfo(tensor.dtype).eps)
    for axis in (axis for axis, size in enumerate(tensor.shape) if 1 < size <= values.PIECE):
        others = [other for other, size in enumerate(tensor.shape) if other != axis and size > 1]
        index = [slice(None) if at == axis else slice(_ROWS if at in others[:2] else 1) for at in range(tensor.dim())]
        if readings.item((total(tensor[tuple(index)].float(), axis) - 1).abs().max()) < tolerance:
            found.add(axis)
    return frozenset(found)
