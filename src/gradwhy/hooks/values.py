"""Read the values of tensors, unseen by autograd, by overrides, by a profiler and by our own interceptors.

No read makes a temporary of a tensor's size: it reduces in the tensor's own type, or goes piece by piece.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from gradwhy.hooks import torch_api
from gradwhy.hooks.sharding import if_whole, local_part

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ROW = 4096  # a sum of squares in float32 is still exact to about 1e-6 over so many
PIECE = 64 * _ROW

_RUNS_LAZILY = ("meta", "xla", "lazy")
_cuda: Any = torch.cuda
_plain = torch._C.TensorBase.detach


class unseen:
    """Call the other functions inside this. A program that forbids waits for a device means its own."""

    __slots__ = ("_contexts", "_grad", "_hide_modes", "_sync_mode")

    def __init__(self, hide_modes: Callable[[], Any] = torch_api.without_dispatch) -> None:
        self._hide_modes = hide_modes

    def __enter__(self) -> None:
        self._contexts: list[Any] = [torch_api.without_overrides(), self._hide_modes()]
        if torch_api.is_profiled():
            self._contexts.append(torch_api.without_profiler())
        for context in self._contexts:
            context.__enter__()
        self._grad = torch.is_grad_enabled()
        torch_api.set_grad_enabled(False)
        self._sync_mode = _cuda.is_initialized() and _cuda.get_sync_debug_mode()
        if self._sync_mode:
            _cuda.set_sync_debug_mode(0)

    def __exit__(self, *error: object) -> None:
        if self._sync_mode:
            _cuda.set_sync_debug_mode(self._sync_mode)
        torch_api.set_grad_enabled(self._grad)
        while self._contexts:
            self._contexts.pop().__exit__(None, None, None)


def is_capturing() -> bool:
    """Whether a CUDA graph is being captured. Nothing is computed then, and a read or a query would end the capture."""
    return _cuda.is_initialized() and bool(_cuda.is_current_stream_capturing())


def forbids_waits() -> bool:
    """Whether a read outside `unseen` would raise, or warn."""
    return bool(_cuda.is_initialized() and (_cuda.is_current_stream_capturing() or _cuda.get_sync_debug_mode()))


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
    if not tensor.dim():  # torch reduces a saved Python number to garbage, but not a view of it
        tensor = tensor.view(1)
    if tensor.is_complex():  # no read depends on the sign of the imaginary part
        return torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)
    return tensor


def pieces(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Views of at most `PIECE` values, in the order of the indices."""
    if tensor.numel() <= PIECE:
        yield tensor
    elif rows := PIECE // (tensor.numel() // len(tensor)):
        yield from torch.split(tensor, rows)
    else:
        for row in tensor.unbind():
            yield from pieces(row)


def _flat(tensor: torch.Tensor) -> torch.Tensor | None:
    """A view of all values in the order of memory, if they fill one stretch of it."""
    return tensor.as_strided((tensor.numel(),), (1,)) if torch_api.is_dense(tensor) else None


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
    return values is not None and not (values.as_strided((), ()).item() or values.amax().item() or values.amin().item())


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
    flat = _flat(values) if values.numel() > _ROW and values.dtype is torch.float32 else None
    if flat is not None:  # quick, as it copies nothing
        rows = len(flat) // _ROW
        parts = torch.linalg.vector_norm(flat[: rows * _ROW].view(rows, _ROW), dim=1)
        quick = _exact_norm(parts, flat[rows * _ROW :])
        if 1e-12 < quick < 1e12:
            return quick
    return _exact_norm(*pieces(values))


def _exact_norm(*parts: torch.Tensor) -> float:
    wide = ((part.cpu() if part.is_mps else part).double() for part in parts)  # MPS has no float64
    return math.hypot(*torch.stack([torch.linalg.vector_norm(part) for part in wide]).tolist())


def checksum(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """Numbers that change if any value does, of those that this rank has; None if it cannot be read."""
    values = dense(local_part(tensor))
    if values is None:
        return None
    bits = values.resolve_neg().view(_BITS[values.element_size()])
    # In their own type the sums wrap around and copy nothing. Equal steps up and down would cancel in a single one.
    rows = bits.sum(tuple(range(1, bits.dim())), dtype=bits.dtype) if bits.dim() > 1 else bits
    return hash(tuple(rows.reshape(-1)[:_ROW].tolist())), int(rows.sum(dtype=bits.dtype).item())


def every_nth(tensor: torch.Tensor, stride: int, most: int) -> torch.Tensor:
    """A sample, which stays on the tensor's device."""
    end = min(tensor.numel(), stride * most)
    if torch_api.is_dense(tensor):
        return tensor.as_strided((-(-end // stride),), (stride,))
    return torch.take(tensor, torch.arange(0, end, stride, device=tensor.device))


def spacing_of(tensor: torch.Tensor) -> float:
    """About how far apart the neighbouring values of its type lie, at the size of its own."""
    return torch.finfo(tensor.dtype).eps * (norm_of(tensor) or 0.0) / math.sqrt(max(1, tensor.numel()))
