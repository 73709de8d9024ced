"""Tell whether a tensor is finite: quickly in every step, and in detail once it is not."""

from __future__ import annotations

from cmath import isfinite

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.hooks.sharding import local_part
from gradwhy.hooks.torch_api import AutogradNode, count_dispatch_modes, is_profiled, overrides_functions
from gradwhy.operations.slopes import STEEP_ABOVE, STEEP_BELOW
from gradwhy.trace.nan_origins import Sample

item = torch._C.TensorBase.item
_min, _max = torch._C.TensorBase.min, torch._C.TensorBase.max
_sum, _plain = torch._C.TensorBase.sum, torch._C.TensorBase.detach


def makes_us_wait(tensor: torch.Tensor) -> bool:
    """Whether reading a value would wait for an accelerator."""
    return not tensor.is_cpu


def is_finite(tensor: torch.Tensor) -> bool:
    """False only if a value was seen not to be. A sum is seven times as quick as `isfinite`, and as a rule enough."""
    try:
        if not tensor.requires_grad and not (overrides_functions(tensor) or count_dispatch_modes() or is_profiled()):
            if type(tensor) is torch.Tensor and tensor.is_cpu and isfinite(item(_sum(tensor))):
                return True
        with values.unseen():
            dense = values.dense(local_part(tensor))
            return dense is None or isfinite(item(_sum(dense))) or bool(item(torch.isfinite(dense).all()))
    except Exception:  # as for the batched gradients of a Jacobian
        return True


def is_gentle(node: AutogradNode) -> bool:
    """Whether what a node saved shows that it cannot spoil this pass. That costs a quarter of a hook."""
    kind = type(node).__name__
    if kind not in STEEP_ABOVE and kind not in STEEP_BELOW:
        return False
    try:
        result = torch_api.saved_result(node)
        if type(result) is not torch.Tensor or not result.is_cpu or result.dtype is torch.float16:
            return False
        return bool(
            item(_max(result)) < STEEP_ABOVE[kind] if kind in STEEP_ABOVE else item(_min(result)) > STEEP_BELOW[kind]
        )
    except (RuntimeError, TypeError):  # it is empty, or complex
        return False


def where_bad(tensor: torch.Tensor) -> torch.Tensor | None:
    """The mask of the values that are not finite; None if there is none. Call it inside `values.unseen`."""
    if is_finite(tensor):
        return None
    tensor = local_part(tensor)
    return ~torch.isfinite(_plain(tensor) if tensor.layout is torch.strided else _readable(tensor))


def _readable(tensor: torch.Tensor) -> torch.Tensor:
    dense = values.dense(tensor)
    assert dense is not None
    return dense


def sample_of(tensor: torch.Tensor, chosen: torch.Tensor | None = None) -> Sample | None:
    """The chosen values, or else those that are not finite. Of these a NaN comes first."""
    with values.unseen():
        tensor = local_part(tensor)
        if chosen is None and (chosen := where_bad(tensor)) is None:
            return None
        tensor = _plain(tensor) if tensor.layout is torch.strided else _readable(tensor)
        some = int(item(torch.count_nonzero(chosen)))
        if not some:
            return None
        undefined = chosen & torch.isnan(tensor)
        first = int(item((undefined if undefined.any() else chosen).reshape(-1).to(torch.uint8).argmax()))
        at = _index_of(first, tuple(tensor.shape))
        value = item(tensor[at])
        precision = str(tensor.dtype).removeprefix("torch.")
        return Sample(some, tensor.numel(), at, abs(value) if isinstance(value, complex) else float(value), precision)


def _index_of(flat: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    index = []
    for size in reversed(shape):
        flat, at = divmod(flat, size)
        index.append(at)
    return tuple(reversed(index))


def has_plain_values(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and not torch_api.is_symbolic_zero(tensor) and values.is_readable(tensor)
