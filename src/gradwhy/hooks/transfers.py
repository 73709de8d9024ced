"""Fetch a few numbers from a device, and go on while they are on their way. Call these inside `values.unseen`."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from typing import Any

import torch

_spare: dict[tuple[object, ...], list[torch.Tensor]] = defaultdict(list)


def runs_apart(tensor: torch.Tensor) -> bool:
    """Whether its device has a queue of work, so that reading a value waits."""
    return not tensor.is_cpu


def mark_on(device: torch.device) -> Any:
    """An event behind all that has been asked of a device so far."""
    backend = getattr(torch, device.type)
    mark = backend.Event()
    if hasattr(backend, "current_stream"):
        mark.record(backend.current_stream(device))
    else:
        mark.record()
    return mark


class Transfer:
    """It keeps nothing of the tensor. Call `numbers` once."""

    __slots__ = ("_buffer", "_copy", "_key", "_mark")

    def __init__(self, tensor: torch.Tensor) -> None:
        count = tensor.numel()
        room = 1 << count.bit_length()
        self._key = tensor.device, tensor.dtype, room
        self._buffer = _spare[self._key].pop() if _spare[self._key] else _pinned(tensor, room)
        self._copy = self._buffer[:count].copy_(tensor.view(-1), non_blocking=True)
        self._mark = mark_on(tensor.device) if runs_apart(tensor) else None

    def numbers(self) -> list[float]:
        """It waits for the work that was queued before them, and for none that came later."""
        if self._mark is not None:
            self._mark.synchronize()
        numbers = self._copy.tolist()
        _spare[self._key].append(self._buffer)
        return numbers


def _pinned(like: torch.Tensor, room: int) -> torch.Tensor:
    """Memory that is never freed. After a device's error, to free pinned memory aborts the process."""
    with torch.inference_mode(False):
        buffer = torch.zeros(room, dtype=like.dtype, device=like.device).to("cpu", non_blocking=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(buffer))
    return buffer
