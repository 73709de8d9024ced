"""The system calls for sockets. Offline, a trial reaches only those that it has opened itself."""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import os
import socket
import struct
from collections.abc import Iterator

from gradwhy.model.trials import LOOKUP
from gradwhy.sandbox import network, real, refusals
from gradwhy.sandbox.native_paths import NativePaths
from gradwhy.sandbox.seccomp import StoppedCall
from gradwhy.sandbox.view import View

_MESSAGE_SIZE, _LONGEST_ADDRESS = 64, 128
_LISTENING = "0A"
_NAME_SERVICE = 53
# They only answer who a user is, which the C library asks without being told to.
_DIRECTORIES = ("/run/nscd/", "/var/run/nscd/", "/var/lib/sss/pipes/nss", "/run/systemd/userdb/")


class NativeSockets:
    def __init__(self, view: View, paths: NativePaths, offline: bool) -> None:
        self._view, self._paths, self._offline = view, paths, offline
        self._own: set[int] = set()  # the inodes of the trial's sockets

    def listen(self, call: StoppedCall) -> None:
        self._own.add(os.stat(call.about(f"fd/{call.integer('descriptor')}")).st_ino)

    def bind(self, call: StoppedCall) -> None:
        self.listen(call)
        if path := _path_in(_address(call, call.arguments["address"], call.integer("size"))):
            if not self._view.owns(os.path.realpath(self._paths.find(call, path, follow=False).raw)):
                raise refusals.refuse(f"native code to make the socket {path} outside `TMPDIR`")

    def connect(self, call: StoppedCall) -> None:
        self.listen(call)  # it may get a port now, to which answers come
        pointer = call.arguments["address" if "address" in call.arguments else "destination"]
        self._check(call, _address(call, pointer, call.integer("size")))

    def send(self, call: StoppedCall) -> None:
        for at in range(min(call.integer("count", 1), 1024)):
            pointer, size = struct.unpack("=qi", call.read(call.arguments["messages"] + at * _MESSAGE_SIZE, 12))
            if pointer and size:
                self.listen(call)
                self._check(call, _address(call, pointer, size))

    def _check(self, call: StoppedCall, address: bytes) -> None:
        family = struct.unpack_from("=H", address)[0]
        if not self._offline or family in (socket.AF_UNSPEC, socket.AF_NETLINK):
            return
        if family in (socket.AF_INET, socket.AF_INET6):
            host = network.plain(ipaddress.ip_address(address[4:8] if family == socket.AF_INET else address[8:24]))
            self._check_port(host, int.from_bytes(address[2:4], "big"))
        elif family != socket.AF_UNIX:
            raise refusals.refuse_offline(f"using a socket of family {family}")
        elif path := _path_in(address):
            self._check_path(call, path)
        else:
            name = address[2:].replace(b"\0", b"@")
            self._check_holders(set(_holders_of_name(name)), f"connecting to the socket {os.fsdecode(name)}")

    def _check_port(self, host: network.Address, port: int) -> None:
        action = LOOKUP if port == _NAME_SERVICE else network.connecting(str(host), port)
        if not network.is_this_machine(str(host)):
            raise refusals.refuse_offline(action)
        self._check_holders(set(_holders_of_port(host, port)), action)

    def _check_holders(self, holders: set[int], action: str) -> None:
        if not holders:  # as without a trial. The kernel is not asked, as a server could come up meanwhile.
            raise real.error(errno.ECONNREFUSED)
        if not holders <= self._own:
            raise refusals.refuse_offline(action)

    def _check_path(self, call: StoppedCall, path: str) -> None:
        named = self._paths.find(call, path)
        if self._view.owns(os.path.realpath(named.raw)) or path.startswith(_DIRECTORIES):
            return
        if named.entry.in_upper and not named.entry.is_device:
            raise refusals.refuse(f"native code to reach the trial's socket {path} outside `TMPDIR`")
        if named.entry.status is None and not os.path.exists(named.raw):
            raise real.error(errno.ENOENT)
        raise refusals.refuse_offline(f"connecting to the socket {path}")


def _address(call: StoppedCall, pointer: int, size: int) -> bytes:
    if not 2 <= size <= _LONGEST_ADDRESS:
        raise real.error(errno.EINVAL)
    return call.read(pointer, size)


def _path_in(address: bytes) -> str:
    """Empty unless it is that of a Unix socket in the file system."""
    is_unix = struct.unpack_from("=H", address)[0] == socket.AF_UNIX
    return os.fsdecode(address[2:].partition(b"\0")[0]) if is_unix else ""


def _rows(table: str, columns: int) -> Iterator[list[bytes]]:
    with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}", "rb") as stream:
        next(stream)
        yield from (line.rstrip(b"\n").split(None, columns - 1) for line in stream)


def _holders_of_name(name: bytes) -> Iterator[int]:
    """The sockets that wait under an abstract name. A connection that one has accepted shows that name too."""
    return (int(row[6]) for row in _rows("unix", 8) if row[7:] == [name] and row[5] == b"01")


def _holders_of_port(host: network.Address, port: int) -> Iterator[int]:
    for table in ("tcp", "tcp6", "udp", "udp6"):
        for row in _rows(table, 11):
            if table.startswith("tcp") and row[3].decode() != _LISTENING:
                continue
            digits, _, bound = row[1].decode().partition(":")
            if int(bound, 16) == port:
                words = (struct.pack("=I", int(digits[at : at + 8], 16)) for at in range(0, len(digits), 8))
                local = network.plain(ipaddress.ip_address(b"".join(words)))
                if local == host or local.is_unspecified or host.is_unspecified:
                    yield int(row[9])
