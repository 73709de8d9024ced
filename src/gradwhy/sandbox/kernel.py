"""The calls to Linux for which Python has no function."""

from __future__ import annotations

import ctypes
import functools
import struct
from typing import Any

from gradwhy.sandbox import real

Argument = Any  # a number, bytes, a buffer or None

_SET_CHILD_SUBREAPER, _NO_NEW_PRIVILEGES = 36, 38
_CAPABILITIES_VERSION = 0x20080522
# chown, dac_override, dac_read_search, fowner, fsetid, kill, setgid, setuid, net_bind_service, ipc_lock, sys_resource
_KEPT_CAPABILITIES = sum(1 << bit for bit in (*range(8), 10, 14, 24))


@functools.cache
def _library() -> Any:
    return ctypes.CDLL(None, use_errno=True)


def _checked(function: Any, *arguments: Argument) -> int:
    result: int = function(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise real.error(ctypes.get_errno())
    return result


def call(number: int, *arguments: Argument) -> int:
    return _checked(_library().syscall, number, *arguments)


def control(descriptor: int, request: int, argument: Argument) -> int:
    return _checked(_library().ioctl, descriptor, request, argument)


def forgo_new_privileges() -> bool:
    return not _library().prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_long, (1, 0, 0, 0)))


def adopt_orphans() -> None:
    """Make the processes that outlive their parents our children, where we can find them."""
    _library().prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_long, (1, 0, 0, 0)))


def drop_capabilities() -> None:
    """Leave root its access to files, and no right to mount, to set the clock or to send raw packets."""
    header, sets = struct.pack("=Ii", _CAPABILITIES_VERSION, 0), ctypes.create_string_buffer(24)
    _checked(_library().capget, header, sets)
    kept = (each & _KEPT_CAPABILITIES for each in struct.unpack_from("=3I", sets))
    _checked(_library().capset, header, struct.pack("=6I", *kept, 0, 0, 0))
