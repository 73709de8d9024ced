"""Keep enough of a tensor to tell later how much of it has changed.

On the CPU this reads memory, and runs no operation that the program's profiler or its dispatch modes could see.
"""

from __future__ import annotations

import ctypes
import math
import zlib
from typing import NamedTuple

import torch

from gradwhy.hooks import torch_api, values

_FORMATS = {1: "B", 2: "H", 4: "I", 8: "Q"}


class Snapshot(NamedTuple):
    form: tuple[object, ...]  # two snapshots can be compared only if this is equal
    sample: bytes  # all its values, or some from evenly spread places
    width: int  # of one, in bytes
    checksum: object  # of all of them, where the sample has not

    @property
    def size(self) -> int:
        return len(self.sample) // self.width


def form_of(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.device


def snapshot_of(tensor: torch.Tensor, size: int) -> Snapshot:
    """For a tensor that `is_readable`."""
    checksum = checksum_of(tensor) if size < tensor.numel() else None
    return Snapshot(form_of(tensor), _sample(tensor, size), tensor.element_size(), checksum)


def checksum_of(tensor: torch.Tensor) -> object:
    memory = _memory(tensor)
    return values.checksum(tensor) if memory is None else zlib.crc32(memory)


def count_changes(before: Snapshot, tensor: torch.Tensor) -> int:
    """How many values of the sample differ now. Bits are compared, so a NaN equals itself."""
    now, width = _sample(tensor, before.size), before.width
    if now == before.sample:
        return 0
    # One long integer does for all values at once what a loop would: it gathers each one's differing bits in a byte.
    bits, shift = int.from_bytes(now, "little") ^ int.from_bytes(before.sample, "little"), 8
    while shift < 8 * width:
        bits, shift = bits | bits >> shift, 2 * shift
    return before.size - bits.to_bytes(len(now), "little")[::width].count(0)


def _memory(tensor: torch.Tensor) -> memoryview | None:
    """The bytes of a tensor that fills one stretch of the CPU's memory."""
    if tensor.device.type != "cpu" or not torch_api.address_of(tensor):
        return None
    storage = tensor.untyped_storage()
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start, length = torch_api.address_of(tensor), span * tensor.element_size()
    if span != tensor.numel() or not 0 <= start - storage.data_ptr() <= storage.nbytes() - length:
        return None
    array = (ctypes.c_ubyte * length).from_address(start)
    vars(array)["storage"] = storage  # another thread may set `.data`, which would free it
    return memoryview(array).cast("B")


def stride_for(count: int, size: int) -> int:
    """Between the values of a sample."""
    stride = count // min(size, count)
    while math.gcd(stride, count) > 1:  # or it could keep to a few columns
        stride -= 1
    return stride


def _sample(tensor: torch.Tensor, size: int) -> bytes:
    stride, width = stride_for(tensor.numel(), size), tensor.element_size()
    memory = _memory(tensor)
    if memory is None:
        copy = values.every_nth(tensor, stride, size).contiguous().cpu()
        return ctypes.string_at(copy.data_ptr(), copy.numel() * width)
    if stride == 1:
        return bytes(memory[: size * width])
    if width > 8:
        return b"".join(memory[at * stride * width :][:width] for at in range(size))
    return memory.cast(_FORMATS[width])[::stride][:size].tobytes()  # type: ignore[call-overload, no-any-return]
