"""Who descends from whom, as Linux tells it. A trial's processes descend from the one that runs trials."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from gradwhy.sandbox import real


def number_in(path: str, field: str) -> int:
    """A field of a file such as `/proc/1/status`; 0 if either is missing."""
    with contextlib.suppress(OSError), real.open(path, "rb") as stream:
        for line in stream:
            if line.startswith(f"{field}:".encode()):
                return int(line.split()[1], 8 if field == "flags" else 10)
    return 0


def of_thread(thread: int) -> int:
    return number_in(f"/proc/{thread}/status", "Tgid")


def parent_of(process: int) -> int:
    return number_in(f"/proc/{process}/status", "PPid")


def ancestors(process: int) -> Iterator[int]:
    while process := parent_of(process):
        yield process


def everyone() -> list[int]:
    return [int(name) for name in real.listdir("/proc") if name.isdigit()] if os.path.isdir("/proc") else []


def children_of(process: int) -> list[int]:
    return [other for other in everyone() if parent_of(other) == process]
