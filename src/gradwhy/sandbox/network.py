"""Note the other machines that Python's sockets send to, or ask about. With `--offline`, refuse them."""

from __future__ import annotations

import functools
import ipaddress
import os
import socket
import sys
from collections.abc import Callable, Iterable
from typing import Any

from gradwhy.sandbox import real, refusals

# Both are files, so that child interpreters share them.
_MARK = "offline"
_NOTES = "connections"  # each line is a host, or a name and an address that it stands for

# For each audit event, the position of its host or of its address, which is a tuple.
_WITH_HOST = {"socket.getaddrinfo": 0, "socket.gethostbyname": 0, "socket.gethostbyaddr": 0}
_WITH_ADDRESS = {"socket.connect": 1, "socket.sendto": 1, "socket.sendmsg": 1, "socket.getnameinfo": 0}
_WATCHED = frozenset((*_WITH_HOST, *_WITH_ADDRESS))
_LOOKUPS: dict[str, Callable[[Any], Iterable[Any]]] = {
    "getaddrinfo": lambda answer: (entry[4][0] for entry in answer),
    "gethostbyname": lambda answer: [answer],
    "gethostbyname_ex": lambda answer: answer[2],
}

_path: str | None = None
_noted: set[str] = set()


def forbid(home: str) -> None:
    real.open(os.path.join(home, _MARK), "wb").close()


def install(home: str) -> None:
    global _path
    _path = os.path.join(home, _NOTES)
    offline = real.status(os.path.join(home, _MARK)) is not None

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _WATCHED:
            return
        if event in _WITH_HOST:
            host = arguments[_WITH_HOST[event]]
        elif isinstance(address := arguments[_WITH_ADDRESS[event]], tuple):  # a path is this machine's
            host = address[0]
        else:
            return
        if isinstance(host, str | bytes) and not _is_this_machine(os.fsdecode(host)):
            _note(host)
            if offline:
                raise refusals.refuse(f"connecting to {os.fsdecode(host)}, as --offline asked")

    sys.addaudithook(hook)
    for name, addresses in _LOOKUPS.items():
        setattr(socket, name, _noting_answers(getattr(socket, name), addresses))


def connections() -> list[str]:
    """The other machines that this trial and its children asked about or connected to, as the program spelled them."""
    if _path is None or real.status(_path) is None:
        return []
    with real.open(_path, encoding="utf-8") as stream:
        notes = [line.split("\t") for line in stream.read().splitlines()]
    answers: dict[str, set[str]] = {}
    for name, address in (note for note in notes if len(note) == 2):
        answers.setdefault(name.lower(), set()).add(address)
    known_by_name = set[str]().union(*answers.values())
    local = {name for name, addresses in answers.items() if all(map(_is_this_machine, addresses))}
    hosts: dict[str, str] = {}
    for host in (note[0] for note in notes if len(note) == 1):
        if host not in known_by_name and host.lower() not in local:
            hosts.setdefault(host.lower(), host)
    return list(hosts.values())


def _noting_answers(original: Callable[..., Any], addresses: Callable[[Any], Iterable[Any]]) -> Callable[..., Any]:
    """No audit event carries a look-up's answer, which is what ties the connection after it to the name."""

    @functools.wraps(original)
    def look_up(*arguments: Any, **options: Any) -> Any:
        answer = original(*arguments, **options)
        host = arguments[0] if arguments else options.get("host")
        if isinstance(host, str | bytes):
            for address in addresses(answer):
                if isinstance(address, str) and address != os.fsdecode(host):
                    _note(host, address)
        return answer

    return look_up


def _note(*hosts: str | bytes) -> None:
    line = "\t".join(" ".join(os.fsdecode(host).split()) for host in hosts)
    if _path is not None and line not in _noted:
        _noted.add(line)
        with real.open(_path, "a", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(line + "\n")


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() in ("", "localhost", socket.gethostname().lower())
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
