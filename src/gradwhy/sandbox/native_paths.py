"""Find in the view the file that a system call names.

The kernel cannot enter a folder that only the view has. So a process that asks to is noted here as being there.
"""

from __future__ import annotations

import errno
import os
import re
from typing import NamedTuple

from gradwhy.sandbox import processes, real
from gradwhy.sandbox.seccomp import AT_CURRENT_FOLDER, StoppedCall
from gradwhy.sandbox.view import View, ViewEntry

_NO_FOLLOW = 0x100
_OWN_DESCRIPTOR = re.compile(r"/(?:dev|proc/self|proc/thread-self)/fd/(\d+)(/.*|)")


class NamedFile(NamedTuple):
    entry: ViewEntry
    raw: str  # what the kernel would look up
    follow: bool

    @property
    def location(self) -> str:
        """A real folder keeps its identity when the trial writes into it, on which `rm -r` and `find` rely."""
        entry = self.entry
        if entry.status is None:
            raise real.error(errno.ENOENT)
        return _real_folder(entry) or entry.location

    @property
    def is_direct(self) -> bool:
        """Whether the kernel finds the same file by itself."""
        if self.entry.is_device or self.raw == self.location:
            return True
        try:
            found = os.stat(self.raw, follow_symlinks=self.follow)
        except OSError:
            return False
        return any(os.path.samestat(found, os.lstat(one)) for one in {self.location, self.entry.location})


def _real_folder(entry: ViewEntry) -> str | None:
    """The one that an entry stands for. Those in `TMPDIR` only show the user's, and are the trial's own."""
    return entry.lower if entry.is_folder and entry.upper != entry.path else None


class NativePaths:
    def __init__(self, view: View) -> None:
        self._view = view
        self._folders: dict[int, str | None] = {}  # by process; None where the kernel's own is right

    def named(self, call: StoppedCall, follow: bool | None = None) -> NamedFile:
        """The first file of a call."""
        name = "path" if "path" in call.arguments else "name"
        if follow is None:
            follow = name == "path" and not call.integer("options") & _NO_FOLLOW
        return self.find(call, call.text(name), call.integer("at", AT_CURRENT_FOLDER), follow)

    def target(self, call: StoppedCall) -> NamedFile:
        return self.find(call, call.text("target"), call.integer("target_at", AT_CURRENT_FOLDER), False)

    def find(self, call: StoppedCall, path: str, at: int = AT_CURRENT_FOLDER, follow: bool = True) -> NamedFile:
        raw = path
        if (own := _OWN_DESCRIPTOR.fullmatch(path)) and (follow or own[2]):
            link = call.about(f"fd/{own[1]}")
            if os.readlink(link).startswith("/") and os.stat(link).st_nlink:  # a file with a name, and no pipe
                raw, path = link + own[2], self._view.path_behind(link) + own[2]
        elif path and not path.startswith("/"):
            link = call.about("cwd" if at == AT_CURRENT_FOLDER else f"fd/{at}")
            start = self._working_folder(call) if at == AT_CURRENT_FOLDER else self._view.path_behind(link)
            raw, path = os.path.join(os.readlink(link), path), os.path.join(start, path)
        entry = self._view.find(path, follow)
        if (folder := _real_folder(entry)) and folder != entry.path:
            self._view.note_folder(os.lstat(folder), entry)  # the kernel knows it by the name that it had before
        return NamedFile(entry, raw, follow)

    def getcwd(self, call: StoppedCall) -> int:
        text = os.fsencode(self._working_folder(call)) + b"\0"
        if len(text) > call.arguments["size"]:
            raise real.error(errno.ERANGE)
        return call.write("buffer", text)

    def chdir(self, call: StoppedCall) -> int | None:
        named = self.named(call)
        if named.entry.status and not named.entry.is_folder:
            raise real.error(errno.ENOTDIR)
        is_direct = named.is_direct
        self._move(call, None if is_direct else named.entry.path)
        return None if is_direct else 0

    def fchdir(self, call: StoppedCall) -> None:
        self._move(call, None)

    def _working_folder(self, call: StoppedCall) -> str:
        noted = self._noted(processes.of_thread(call.thread)) if self._folders else None
        return noted or self._view.path_behind(call.about("cwd"))

    def _noted(self, process: int) -> str | None:
        if process not in self._folders:
            inherited = (self._folders[one] for one in processes.ancestors(process) if one in self._folders)
            self._folders[process] = next(inherited, None)
        return self._folders[process]

    def _move(self, call: StoppedCall, folder: str | None) -> None:
        if folder is None and not self._folders:
            return
        process = processes.of_thread(call.thread)
        if folder != self._noted(process):
            for child in processes.children_of(process):  # they stay where they began
                self._noted(child)
            self._folders[process] = folder
