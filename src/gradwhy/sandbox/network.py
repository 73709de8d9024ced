"""`--offline`: refuse what Python's sockets would send to, or ask about, another machine."""

from __future__ import annotations

import ipaddress
import os
import socket
import sys
from typing import Any

from gradwhy.sandbox import real, refusals

_MARK = "offline"  # a file, so that child interpreters find it too
_WITH_ADDRESS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_WITH_HOST = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")


def forbid(home: str) -> None:
    real.open(os.path.join(home, _MARK), "wb").close()


def install(home: str) -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _WITH_HOST:
            host = arguments[0]
        elif event in _WITH_ADDRESS and isinstance(arguments[1], tuple):  # a path is this machine's
            host = arguments[1][0]
        else:
            return
        if isinstance(host, str | bytes) and not _is_this_machine(os.fsdecode(host)):
            raise refusals.refuse(f"connecting to {os.fsdecode(host)}, as --offline asked")

    if real.status(os.path.join(home, _MARK)) is not None:
        sys.addaudithook(hook)


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() in ("", "localhost", socket.gethostname().lower())
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
