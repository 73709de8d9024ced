"""Read the values of tensors, unseen by autograd, by overrides, by a profiler and by our own interceptors."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gradwhy.hooks import torch_api
from gradwhy.hooks.sharding import if_whole, local_part

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ROW = 4096  # a sum of squares in float32 is still exact to about 1e-6 over so many
_CHUNK = 256 * _ROW

_RUNS_LAZILY = ("meta", "xla", "lazy")
_cuda: Any = torch.cuda
_plain = torch._C.TensorBase.detach


@contextmanager
def unseen() -> Iterator[None]:
    """Call the other functions inside this."""
    with torch.no_grad(), torch_api.without_overrides(), torch_api.without_dispatch():
        if torch_api.is_profiled():
            with torch_api.without_profiler():
                yield
        else:
            yield


def is_capturing() -> bool:
    """Whether a CUDA graph is being captured. Nothing is computed then, and a read or a query would end the capture."""
    return _cuda.is_initialized() and bool(_cuda.is_current_stream_capturing())


def is_readable(tensor: torch.Tensor) -> bool:
    """Whether the values lie in plain memory now. Those of a sharded or an offloaded tensor do not."""
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        return False
    if tensor.device.type in _RUNS_LAZILY or is_capturing():
        return False
    return bool(torch_api.storage_of(tensor))


def dense(tensor: torch.Tensor) -> torch.Tensor | None:
    """The stored values as real numbers; None if they cannot be read."""
    if is_capturing():
        return None
    tensor = _plain(if_whole(tensor))
    if tensor.layout is not torch.strided:
        tensor = (tensor.coalesce() if tensor.is_sparse else tensor).values()
    if not tensor.numel() or torch_api.is_symbolic_zero(tensor):
        return torch.zeros(1)
    if not is_readable(tensor):
        return None
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def starts_off_zero(tensor: torch.Tensor | None) -> bool:
    """Whether a plain tensor on the CPU begins with a value other than zero. It is quick, and needs no `unseen`."""
    if type(tensor) is not torch.Tensor or not tensor.is_cpu or tensor.requires_grad or tensor.is_nested:
        return False
    is_seen = torch_api.overrides_functions(tensor) or torch_api.count_dispatch_modes() or torch_api.is_profiled()
    if is_seen or tensor.layout is not torch.strided:
        return False
    return bool(tensor.numel() and torch_api.address_of(tensor) and tensor.as_strided((), ()).item())


def is_zero(tensor: torch.Tensor) -> bool:
    """Whether every value was seen to be zero."""
    values = dense(tensor)
    return values is not None and not values[(0,) * values.dim()].item() and not torch.count_nonzero(values).item()


def rate_of(rate: object) -> float | None:
    """The size of a learning rate, which may be a tensor."""
    if isinstance(rate, torch.Tensor):
        with unseen():
            return norm_of(rate)
    return abs(float(rate)) if isinstance(rate, int | float) else None


def norm_of(tensor: torch.Tensor) -> float | None:
    """The L2 norm; None if it cannot be read. It is 0 only if every value is, and infinite only if one is."""
    values = dense(tensor)
    if values is None:
        return None
    flat = values.reshape(-1)
    if len(flat) > _ROW and flat.dtype is torch.float32:  # quick, as it copies nothing
        rows = len(flat) // _ROW
        parts = torch.linalg.vector_norm(flat[: rows * _ROW].view(rows, _ROW), dim=1)
        quick = math.hypot(_exact_norm(parts), _exact_norm(flat[rows * _ROW :]))
        if 1e-12 < quick < 1e12:
            return quick
    return math.hypot(*map(_exact_norm, torch.split(flat, _CHUNK)))


def _exact_norm(values: torch.Tensor) -> float:
    values = values.cpu() if values.is_mps else values  # which has no float64
    return float(torch.linalg.vector_norm(values.double()).item())


def checksum(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """Numbers that change if any value does, of those that this rank has; None if it cannot be read."""
    values = dense(local_part(tensor))
    if values is None:
        return None
    bits = values.resolve_neg().view(_BITS[values.element_size()])
    # In their own type the sums wrap around and copy nothing. Equal steps up and down would cancel in a single one.
    rows = bits.sum(-1, dtype=bits.dtype) if bits.dim() > 1 else bits
    return hash(tuple(rows.reshape(-1)[:_ROW].tolist())), int(rows.sum(dtype=bits.dtype).item())


def every_nth(tensor: torch.Tensor, stride: int, most: int) -> torch.Tensor:
    """A contiguous copy on the CPU."""
    places = torch.arange(0, min(tensor.numel(), stride * most), stride, device=tensor.device)
    return torch.take(_plain(tensor), places).cpu()


def spacing_of(tensor: torch.Tensor) -> float:
    """About how far apart the neighbouring values of its type lie, at the size of its own."""
    return torch.finfo(tensor.dtype).eps * (norm_of(tensor) or 0.0) / math.sqrt(max(1, tensor.numel()))
