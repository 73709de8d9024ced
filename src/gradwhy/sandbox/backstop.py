"""Refuse what Python code does to real files by a route that the view does not cover."""

from __future__ import annotations

import os
import stat
import sys
from typing import Any

from gradwhy.sandbox import commands, databases, real, refusals
from gradwhy.sandbox.file_functions import holds_real_file, opening
from gradwhy.sandbox.scratch import temporary_path
from gradwhy.sandbox.view import View, location_of

# For each audit event: the positions of each path that it changes and of that path's `dir_fd`.
_CHANGES: dict[str, tuple[tuple[int, int | None], ...]] = {
    "os.mkdir": ((0, 2),),
    "os.remove": ((0, 1),),
    "os.rmdir": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.link": ((0, 2), (1, 3)),
    "os.symlink": ((1, 2),),
    "os.chmod": ((0, 2),),
    "os.chown": ((0, 3),),
    "os.utime": ((0, 3),),
    "os.truncate": ((0, None),),
    "os.chflags": ((0, None),),
    "os.setxattr": ((0, None),),
    "os.removexattr": ((0, None),),
}
_STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.startfile")
_WATCHED = frozenset((*_CHANGES, *_STARTS, "open", "sqlite3.connect"))


def install(view: View, policy: commands.Policy) -> None:
    own = (*view.stores, temporary_path(view.scratch))

    def check(path: Any, dir_fd: int | None = None) -> None:
        if isinstance(path, int):
            if holds_real_file(view, path):
                raise refusals.refuse(f"changing {location_of(path)} through its descriptor")
            return
        path = os.fsdecode(path)
        if not os.path.isabs(path) and not real.is_device(path):
            start = real.getcwd() if dir_fd is None or dir_fd < 0 else location_of(dir_fd)
            path = os.path.join(start or "", path)
        path = os.path.normpath(path)
        if not (any(real.beneath(path, folder) for folder in own) or real.is_device(path) or _is_special(path)):
            raise refusals.refuse(f"changing {path} by a route that cannot be redirected")

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _WATCHED:
            return
        if event == "open":
            path, mode, flags = arguments
            # Files that the interpreter opens from C come with a mode and no flags.
            writes = flags & real.WRITING or (mode and not flags and set(mode) & set("wax+"))
            if writes and not isinstance(path, int) and not (mode and path is opening.path):
                check(path)
        elif event == "sqlite3.connect":
            path, options = databases.parse(arguments[0])
            if path is not None and options.get("immutable") != "1":
                check(path)
        elif event in _STARTS:
            policy.audit(event, arguments)
        elif not (event == "os.truncate" and isinstance(arguments[0], int)):  # that descriptor is open for writing
            for path_at, dir_fd_at in _CHANGES[event]:
                check(arguments[path_at], None if dir_fd_at is None else arguments[dir_fd_at])

    sys.addaudithook(hook)


def _is_special(path: str) -> bool:
    """Whether a path is a device node or the like, which holds no contents to harm."""
    status = real.status(path)
    return status is not None and stat.S_ISCHR(status.st_mode)
