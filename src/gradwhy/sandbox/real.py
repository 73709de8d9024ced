"""The file functions as they were before the view replaced them."""

from __future__ import annotations

import builtins
import os

open = builtins.open
access, getcwd, listdir, scandir = os.access, os.getcwd, os.listdir, os.scandir
lstat, stat, readlink = os.lstat, os.stat, os.readlink
chdir, chmod, utime, open_descriptor = os.chdir, os.chmod, os.utime, os.open
link, symlink, mkdir, replace, rmdir, unlink = os.link, os.symlink, os.mkdir, os.replace, os.rmdir, os.unlink

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND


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
