"""The file functions as they were before the view replaced them. Give them whole paths."""

from __future__ import annotations

import builtins
import contextlib
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

open = builtin_open = builtins.open
access, getcwd, listdir, scandir = os.access, os.getcwd, os.listdir, os.scandir
lstat, stat, readlink = os.lstat, os.stat, os.readlink
chdir, chmod, utime, open_descriptor = os.chdir, os.chmod, os.utime, os.open
link, symlink, mkdir, replace, rmdir, unlink = os.link, os.symlink, os.mkdir, os.replace, os.rmdir, os.unlink

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Two marks that mean nothing to the kernel, and tell the supervisor that a call has been through the view already.
RESOLVED = -0x6777  # as the `dir_fd` beside a whole path
UNMERGED = os.O_APPEND  # among the flags of an open folder


def go_past_supervisor() -> None:
    """Mark the calls of these functions, which would otherwise be looked up in the view a second time."""
    functions, list_names = globals(), listdir
    for name in "access lstat stat readlink chmod utime open_descriptor symlink mkdir rmdir unlink".split():
        functions[name] = partial(functions[name], dir_fd=RESOLVED)
    for name in ("link", "replace"):
        functions[name] = partial(functions[name], src_dir_fd=RESOLVED, dst_dir_fd=RESOLVED)

    def names(path: str) -> list[str]:
        while True:
            with contextlib.suppress(InterruptedError), _unmerged(path) as descriptor:
                return list_names(descriptor)

    functions.update(
        open=partial(open, opener=lambda path, flags: open_descriptor(path, flags, 0o666)),
        getcwd=partial(readlink, "/proc/self/cwd"),
        listdir=names,
    )


@contextlib.contextmanager
def _unmerged(folder: str) -> Iterator[Any]:
    descriptor = open_descriptor(folder, os.O_RDONLY | os.O_DIRECTORY | UNMERGED)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def status(path: str | None) -> os.stat_result | None:
    """`lstat`, or None where nothing is."""
    try:
        return None if path is None else lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def beneath(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def is_device(path: str) -> bool:
    """Whether the kernel makes this path up. `/dev/shm` holds ordinary files, often a data set."""
    if os.name == "nt":
        return path.startswith("\\\\.\\") or os.path.basename(path).upper() in ("NUL", "CON", "CONIN$", "CONOUT$")
    return path.startswith(("/dev/", "/proc/", "/sys/")) and not beneath(path, "/dev/shm")


def error(code: int, path: object = None) -> OSError:
    return OSError(code, os.strerror(code), path)
