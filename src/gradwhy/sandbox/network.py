"""Python's sockets in a trial. Offline, they reach only the trial's own, also where no supervisor sees to that."""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import os
import socket
import stat
import sys
import zlib
from typing import Any

from gradwhy.sandbox import changes, real, refusals
from gradwhy.sandbox.scratch import temporary_path
from gradwhy.sandbox.view import View

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
_SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_BOUND = "bound"  # a file with the ports and names that the trial's Python sockets have, so that children share it


def plain(address: Address) -> Address:
    return getattr(address, "ipv4_mapped", None) or address


def connecting(host: str, port: object) -> str:
    return f"connecting to {f'[{host}]' if ':' in host else host}:{port}"


def is_this_machine(host: str) -> bool:
    try:
        address = plain(ipaddress.ip_address(host))
    except ValueError:
        return host.lower() in ("", "localhost", socket.gethostname().lower())
    if address.is_loopback or address.is_unspecified:
        return True
    if address.is_multicast or str(address).endswith(".255"):  # a socket may be bound to those too
        return False
    # Only an address of one of its own interfaces can be bound to. Nothing is sent.
    with (
        contextlib.suppress(OSError),
        socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe,
    ):
        socket.SocketType.bind(probe, (str(address), 0))
        return True
    return False


def install(view: View, offline: bool, is_supervised: bool) -> None:
    own = OwnSockets(view)
    own.install()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _LOOKUPS or event == "socket.getnameinfo":
            host = arguments[0] if event in _LOOKUPS else arguments[0][0]
            if isinstance(host, str | bytes) and not is_this_machine(name := os.fsdecode(host)):
                raise refusals.refuse_offline(f"connecting to {name}")
        elif event in _SENDS and (address := arguments[1]) is not None:
            if isinstance(address, tuple) and isinstance(address[0], str | bytes):
                if not is_this_machine(host := os.fsdecode(address[0])):
                    raise refusals.refuse_offline(connecting(host, address[1]))
            if not is_supervised:
                own.check(address)

    if offline:
        sys.addaudithook(hook)


class OwnSockets:
    """Makes Unix sockets in the view, and notes what the trial binds."""

    def __init__(self, view: View) -> None:
        self._view, self._notes = view, os.path.join(view.home, _BOUND)

    def install(self) -> None:
        base = socket.SocketType

        def bind(own: socket.socket, address: Any) -> None:
            base.bind(own, self._placed(address, True))
            with real.open(self._notes, "a", encoding="ascii") as stream:
                stream.write(_key(own.getsockname()) + "\n")

        methods = {
            "bind": bind,
            "connect": lambda own, address: base.connect(own, self._placed(address, False)),
            "connect_ex": lambda own, address: base.connect_ex(own, self._placed(address, False)),
        }
        for name, method in methods.items():
            setattr(socket.socket, name, method)

    def _placed(self, address: Any, is_new: bool) -> Any:
        """For a path, a short one that leads to its place in the view."""
        if not _is_a_path(address) or self._view.owns(os.fsdecode(address)):
            return address
        entry = self._view.find(os.fsdecode(address), follow=not is_new)
        if is_new and entry.status:
            raise real.error(errno.EADDRINUSE)
        if entry.is_device or not (is_new or entry.in_upper):
            return address
        location = changes.for_creating(self._view, entry) if is_new else entry.upper
        if location == entry.path:
            return address
        folder, name = os.path.split(location)
        link = os.path.join(os.path.dirname(temporary_path(self._view.scratch)), f"{zlib.crc32(os.fsencode(folder)):x}")
        with contextlib.suppress(FileExistsError):
            real.symlink(folder, link)
        return os.path.join(link, name)

    def check(self, address: Any) -> None:
        if _is_a_path(address):
            entry = self._view.find(os.fsdecode(address))
            is_real = entry.status is not None and stat.S_ISSOCK(entry.status.st_mode) and not entry.in_upper
            if is_real or (entry.is_device and os.path.exists(entry.path)):
                raise refusals.refuse_offline(f"connecting to the socket {entry.path}")
            return
        with contextlib.suppress(FileNotFoundError), real.open(self._notes, encoding="ascii") as stream:
            if _key(address) in stream.read().splitlines():
                return
        if isinstance(address, tuple):
            raise refusals.refuse_offline(connecting(str(address[0]), address[1]))
        raise refusals.refuse_offline(f"connecting to the socket @{os.fsdecode(address)[1:]}")


def _is_a_path(address: Any) -> bool:
    return isinstance(address, str | bytes) and address[:1] not in ("", b"", "\0", b"\0")


def _key(address: Any) -> str:
    return ascii(address[1] if isinstance(address, tuple) else os.fsdecode(address))
