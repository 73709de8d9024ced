"""Tell whether a tensor is finite: quickly in every step, and in detail once it is not."""

from __future__ import annotations

from cmath import isfinite
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from math import inf
from typing import TypeVar

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.hooks.sharding import local_part
from gradwhy.hooks.torch_api import count_dispatch_modes, is_profiled, overrides_functions
from gradwhy.trace.nan_origins import Sample

item = torch._C.TensorBase.item
_sum, _plain = torch._C.TensorBase.sum, torch._C.TensorBase.detach

Key = TypeVar("Key")
Test = Callable[[torch.Tensor], torch.Tensor]


def is_finite(tensor: torch.Tensor) -> bool:
    """False only if a value was seen not to be. A sum is seven times as quick as `isfinite`, and as a rule enough."""
    try:
        if not tensor.requires_grad and not (overrides_functions(tensor) or count_dispatch_modes() or is_profiled()):
            if type(tensor) is torch.Tensor and tensor.is_cpu and tensor.dim() and isfinite(item(_sum(tensor))):
                return True
        with values.unseen():
            dense = values.dense(local_part(tensor))
            if dense is None or not dense.is_floating_point() or isfinite(item(_sum(dense))):
                return True
            return isfinite(item(dense.amax())) and isfinite(item(dense.amin()))  # each hands a NaN on
    except Exception:  # as for the batched gradients of a Jacobian
        return True


def are_finite(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether all their values are. Any number of plain tensors on one device take three calls and one wait."""
    if set(map(type, tensors)) == {torch.Tensor}:
        with suppress(RuntimeError), values.unseen():
            if isfinite(sum(torch_api.norms_of(list(tensors), 2).tolist())):
                return True
    return all(map(is_finite, tensors))


def zeros_among(tensors: Mapping[Key, torch.Tensor]) -> set[Key]:
    """Those whose values on this rank were all seen to be zero, by one read for each device."""
    found: set[Key] = set()
    by_device: dict[torch.device, dict[Key, torch.Tensor]] = {}
    with values.unseen():
        for key, tensor in tensors.items():
            if values.is_readable(own := local_part(tensor)) and own.numel():
                by_device.setdefault(own.device, {})[key] = own
            elif own is tensor and values.is_zero(own):  # as a sparse one may be
                found.add(key)
        for group in by_device.values():
            largest = torch_api.norms_of([*group.values()], inf).tolist()
            found.update(key for key, value in zip(group, largest, strict=True) if not value)
    return found


def sample_of(tensor: torch.Tensor, test: Test | None = None) -> Sample | None:
    """The values that pass a test, or else those that are not finite. Of these a NaN comes first, and -inf last."""
    if test is None and is_finite(tensor):
        return None
    with values.unseen():
        tensor = _with_strides(tensor)
        some, first = _search(tensor, test or (lambda piece: ~torch.isfinite(piece)))
        if not some:
            return None
        worst = (_search(tensor, kind) for kind in (torch.isnan, lambda piece: piece == inf) if test is None)
        first = next((at for count, at in worst if count), first)
        return _sample(tensor, some, tensor.numel(), _index_of(first, tensor.shape))


def sample_like(operand: torch.Tensor, result: Sample, shape: tuple[int, ...]) -> Sample | None:
    """An operand's value in the place where a result of this shape is bad; None if it has another shape."""
    with values.unseen():
        operand = _with_strides(operand)
        return _sample(operand, result.some, result.total, result.at) if operand.shape == shape else None


def _with_strides(tensor: torch.Tensor) -> torch.Tensor:
    tensor = _plain(local_part(tensor))
    dense = tensor if tensor.layout is torch.strided else values.dense(tensor)
    assert dense is not None
    return dense


def _search(tensor: torch.Tensor, test: Test) -> tuple[int, int]:
    """How many values pass, and the place of the first."""
    some = first = passed = 0
    for piece in values.pieces(tensor):
        chosen = test(piece).reshape(-1)
        count = int(item(torch.count_nonzero(chosen)))
        if count and not some:
            first = passed + int(item(chosen.to(torch.uint8).argmax()))
        some, passed = some + count, passed + len(chosen)
    return some, first


def _sample(tensor: torch.Tensor, some: int, total: int, at: tuple[int, ...]) -> Sample:
    value, precision = item(tensor[at]), str(tensor.dtype).removeprefix("torch.")
    return Sample(some, total, at, abs(value) if isinstance(value, complex) else float(value), precision)


def _index_of(flat: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    index = []
    for size in reversed(shape):
        flat, at = divmod(flat, size)
        index.append(at)
    return tuple(reversed(index))


def has_plain_values(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and not torch_api.is_symbolic_zero(tensor) and values.is_readable(tensor)
