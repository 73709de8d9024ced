"""Have the Linux kernel stop a trial's system calls, and hand them to another process to decide on.

It takes no privilege and no namespace, so it also works in a default Docker container. Linux 5.9 has all that is used.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import os
import re
import struct
from collections.abc import Iterator

from gradwhy.sandbox import kernel, real, syscalls

AT_CURRENT_FOLDER, EMPTY_PATH = -100, 0x1000

_OLDEST = (5, 9)
_SET_FILTER = 1
_KEEP_SPECULATION, _NEW_LISTENER, _UNINTERRUPTED = 1 << 2, 1 << 3, 1 << 5
_RECEIVE, _ANSWER, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_WAKE_ON_THIS_CORE = _CONTINUE = 1
_NOTIFICATION = struct.Struct("=QIIiIQ6q")

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _NOTIFY, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # where a filter finds them
_X32 = 0x40000000
_Instruction = tuple[int, int, int, int]  # an operation, how many to skip if true and if false, and an operand


def install() -> int | None:
    """Filter this thread and all that it starts, for good. Returns the descriptor that gets their calls."""
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if syscalls.ARCHITECTURE is None or release < _OLDEST or not kernel.forgo_new_privileges():
        return None
    instructions = list(_filter(syscalls.ARCHITECTURE))
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    for newer in (_UNINTERRUPTED, 0):
        with contextlib.suppress(OSError):
            return kernel.call(syscalls.SECCOMP, _SET_FILTER, _KEEP_SPECULATION | _NEW_LISTENER | newer, program)
    return None


def _filter(architecture: int) -> Iterator[_Instruction]:
    absent = (_RETURN, 0, 0, _NO_SUCH_CALL)
    yield from [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), absent]
    yield from [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32), absent]
    for number in syscalls.ABSENT:
        yield from [(_IF_EQUAL, 0, 1, number), absent]
    for number, syscall in syscalls.BY_NUMBER.items():
        body = [*_exceptions(syscall), (_RETURN, 0, 0, _NOTIFY)]
        yield from [(_IF_EQUAL, 0, len(body), number), *body]
    yield _RETURN, 0, 0, _ALLOW


def _exceptions(syscall: syscalls.Syscall) -> Iterator[_Instruction]:
    """Let through the frequent calls that need no decision."""
    allow = (_RETURN, 0, 0, _ALLOW)
    for position, name in enumerate(syscall.arguments):
        low, high = ((_LOAD, 0, 0, _ARGUMENTS + 8 * position + half) for half in (0, 4))
        if name == "at":
            yield from [low, (_IF_EQUAL, 0, 1, real.RESOLVED & 0xFFFFFFFF), allow]
        elif name == "options" and syscall.action == "inspect":  # `fstat`, as glibc spells it
            yield from [low, (_IF_ANY_BIT, 0, 1, EMPTY_PATH), allow]
        elif name == "process" and syscall.action == "steer":  # 0 is the caller
            yield from [low, (_IF_EQUAL, 0, 1, 0), allow]
        elif name == "destination":  # none, on a socket that is connected
            yield from [low, (_IF_EQUAL, 0, 3, 0), high, (_IF_EQUAL, 0, 1, 0), allow]


def hurry(listener: int) -> None:
    with contextlib.suppress(OSError):  # before Linux 6.6
        kernel.control(listener, _SET_FLAGS, _WAKE_ON_THIS_CORE)


class StoppedCall:
    """A system call whose thread waits for the answer."""

    def __init__(self, listener: int) -> None:
        buffer = ctypes.create_string_buffer(_NOTIFICATION.size)
        kernel.control(listener, _RECEIVE, buffer)
        self._listener = listener
        self._id, self.thread, _, self._number, _, _, *values = _NOTIFICATION.unpack(buffer.raw)
        self.action, names = syscalls.BY_NUMBER[self._number]
        self.arguments: dict[str, int] = dict(zip(names, values, strict=False))

    def integer(self, name: str, default: int = 0) -> int:
        """An argument of C's type `int`. The upper half of its register means nothing."""
        return ctypes.c_int(self.arguments.get(name, default)).value

    def about(self, name: str) -> str:
        """A path in the folder that the kernel keeps about the calling thread."""
        return f"/proc/{self.thread}/{name}"

    @functools.cached_property
    def _memory(self) -> int:
        return os.open(self.about("mem"), os.O_RDWR)

    def read(self, address: int, size: int) -> bytes:
        if address <= 0:
            raise real.error(errno.EFAULT)
        return os.pread(self._memory, size, address)

    def text(self, name: str) -> str:
        return os.fsdecode(self.read(self.arguments[name], 4096).partition(b"\0")[0])

    def write(self, name: str, data: bytes) -> int:
        return os.pwrite(self._memory, data, self.arguments[name])

    def repeat(self, location: str) -> int:
        """Make the same call here, on another file, and hand over what it writes."""
        given: dict[str, kernel.Argument] = dict(self.arguments)
        buffers = {name: ctypes.create_string_buffer(size) for name, size in syscalls.WRITTEN.items() if name in given}
        given |= buffers
        given["path" if "path" in given else "name"] = os.fsencode(location)
        for name, size in syscalls.READ.items():
            if self.arguments.get(name):
                given[name] = self.read(self.arguments[name], size)
        result = kernel.call(self._number, *given.values())
        for name, buffer in buffers.items():
            self.write(name, buffer.raw[:result] if name == "text" else buffer.raw)
        return result

    def hand_over(self, descriptor: int, flags: int) -> int:
        """Move an open file to the caller. Returns its number there."""
        try:
            request = struct.pack("=QIIII", self._id, 0, descriptor, 0, flags & os.O_CLOEXEC)
            return kernel.control(self._listener, _ADD_DESCRIPTOR, request)
        finally:
            os.close(descriptor)

    def answer(self, result: int | None) -> None:
        """With a result, with the negative number of an error, or with None to let the kernel make the call."""
        if "_memory" in vars(self):
            os.close(self._memory)
        fields = (0, 0, _CONTINUE) if result is None else (max(result, 0), min(result, 0), 0)
        with contextlib.suppress(OSError):  # the thread has been killed
            kernel.control(self._listener, _ANSWER, struct.pack("=QqiI", self._id, *fields))
