"""How much memory we may take without raising the program's peak."""

from __future__ import annotations

import ctypes
import re
from pathlib import Path

import torch

LEAST_ROOM = 16 << 20  # bytes. A small program is always at its peak.
_STATUS = Path("/proc/self/status")


class _HeapInfo(ctypes.Structure):
    _fields_ = (("others", ctypes.c_size_t * 8), ("free", ctypes.c_size_t), ("top", ctypes.c_size_t))


def _free_in_heap() -> int:
    """What glibc has kept of freed tensors, and so still counts as in use."""
    info = getattr(ctypes.CDLL(None), "mallinfo2", None) if _STATUS.exists() else None
    if info is None:
        return 0
    info.restype = _HeapInfo
    return int(info().free)


def room_on(device: torch.device) -> int:
    """The bytes between what is in use now and the peak so far, where the system tells both."""
    backend = getattr(torch, device.type, None)
    if device.type == "cpu":
        sizes = dict(re.findall(r"Vm(HWM|RSS):\s*(\d+) kB", _STATUS.read_text() if _STATUS.exists() else ""))
        room = 1024 * (int(sizes.get("HWM", 0)) - int(sizes.get("RSS", 0))) + _free_in_heap()
    elif backend is not None and hasattr(backend, "max_memory_allocated"):
        room = backend.max_memory_allocated(device) - backend.memory_allocated(device)
    else:
        room = 0
    return max(room, LEAST_ROOM)


def has_room(like: torch.Tensor, elements: int) -> bool:
    wanted = elements * like.element_size()
    return wanted <= LEAST_ROOM or wanted <= room_on(like.device)
