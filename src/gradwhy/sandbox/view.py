"""Find where a path of the trial is on disk.

Each name has an upper place, in a tree under the scratch folder, and a lower place among the real files. The upper one
wins, and two folders merge. The lower place is the same name in the parent's lower folder, unless a mark in the
parent's upper folder gives another (the name was renamed) or none (it was deleted). All of this is on disk, so every
process of the trial has the same view.
"""

from __future__ import annotations

import errno
import mmap
import os
import stat
import sys
from typing import NamedTuple

from gradwhy.sandbox import real
from gradwhy.sandbox.scratch import HOME, SHARED_MEMORY, memory_folder

FILES, MARKS = "files", ".gradwhy-marks"
_MOST_LINKS = 40
_MOST_REMEMBERED = 4096


class ViewEntry(NamedTuple):
    path: str  # as the trial knows it, without links
    upper: str
    lower: str | None
    in_upper: bool
    status: os.stat_result | None
    parent: ViewEntry | None
    is_device: bool = False

    @property
    def location(self) -> str:
        return self.upper if self.in_upper or self.lower is None else self.lower

    @property
    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    @property
    def is_untouched(self) -> bool:
        return not self.in_upper and self.lower == self.path


class View:
    def __init__(self, scratch: str, usual_temporary: str) -> None:
        self.scratch = scratch
        self._temporary, self._usual_temporary = os.path.join(scratch, "tmp"), os.path.realpath(usual_temporary)
        self.home, self._memory = os.path.join(scratch, HOME), memory_folder(scratch)
        self.stores = [scratch, *filter(None, [self._memory])]  # all that the trial writes is in these
        self.tree = os.path.join(self.home, FILES)
        self._memory_tree = self._memory and os.path.join(self._memory, FILES)
        for tree in filter(None, (self.tree, self._memory_tree)):
            os.makedirs(tree, exist_ok=True)
        # Any process that changes the tree writes a new stamp, which makes the others forget the folders they found.
        with real.open(os.path.join(self.home, "stamp"), "a+b") as stream:
            if not stream.tell():
                stream.write(bytes(8))
                stream.flush()
            self._stamp = mmap.mmap(stream.fileno(), 8)
        self._folders: dict[str, tuple[bytes, ViewEntry]] = {}
        self.opened_folders: dict[tuple[int, int], str] = {}

    def changed(self) -> None:
        self._stamp[:] = os.urandom(8)

    def find(self, path: str, follow: bool = True, dir_fd: int | None = None) -> ViewEntry:
        """The entry at `path`, which may be absent. Its folder must exist."""
        if not path:
            raise real.error(errno.ENOENT)
        if os.name == "nt":
            if real.is_device(path):
                return ViewEntry(path, path, None, True, None, None, True)
            path = os.path.abspath(os.path.join(self.cwd(), path.removeprefix("\\\\?\\")))
        elif path[0] != "/":
            start = self.cwd() if dir_fd is None else self.path_of(dir_fd)
            if start is None:
                raise real.error(errno.EBADF)
            path = f"{start}/{path}"
        return self._walk(path, follow, 0)

    def cwd(self) -> str:
        return self.as_seen(real.getcwd())

    def owns(self, location: str) -> bool:
        return any(real.beneath(location, store) for store in self.stores)

    def store_beside(self, upper: str) -> str:
        """A folder of our own on the same disk."""
        return self._memory if self._memory and real.beneath(upper, self._memory) else self.home

    def as_seen(self, location: str) -> str:
        if self._memory_tree and real.beneath(location, self._memory_tree):
            return SHARED_MEMORY + location[len(self._memory_tree) :]
        if not real.beneath(location, self.tree):
            return location
        if os.name != "nt":
            return location[len(self.tree) :] or "/"
        drive, _, rest = location[len(self.tree) + 1 :].partition(os.sep)
        return bytes.fromhex(drive).decode() + rest

    def path_of(self, descriptor: int) -> str | None:
        status = os.fstat(descriptor)
        known = self.opened_folders.get((status.st_dev, status.st_ino)) if stat.S_ISDIR(status.st_mode) else None
        location = None if known else location_of(descriptor)
        return known or (location and self.as_seen(location))

    def path_behind(self, link: str) -> str:
        """The same for another process, by the link that Linux keeps to a folder of its."""
        status = real.stat(link)
        return self.opened_folders.get((status.st_dev, status.st_ino)) or self.as_seen(real.readlink(link))

    def note_folder(self, status: os.stat_result, folder: ViewEntry) -> None:
        self.opened_folders[status.st_dev, status.st_ino] = folder.path

    def names(self, folder: ViewEntry) -> list[str]:
        if not folder.is_folder and not folder.is_device:
            raise real.error(errno.ENOTDIR if folder.status else errno.ENOENT)
        names = dict.fromkeys(real.listdir(folder.location if folder.lower is None else folder.lower))
        if folder.in_upper and not folder.is_device:
            upper = dict.fromkeys(real.listdir(folder.upper))
            for name in real.listdir(os.path.join(folder.upper, MARKS)) if MARKS in upper else ():
                if self.child(folder, name).status:
                    names[name] = None
                else:
                    names.pop(name, None)
            names.update(upper)
            names.pop(MARKS, None)
        for parent, name in map(os.path.split, self.stores):
            if parent in (folder.path, folder.lower):  # clearing that folder must not clear the view itself
                names.pop(name, None)
        return list(names)

    def child(self, folder: ViewEntry, name: str) -> ViewEntry:
        path, upper = _join(folder.path, name), _join(folder.upper, name)
        if folder.is_device or real.is_device(path):
            return ViewEntry(path, path, None, True, None, folder, True)
        if path in self.stores:
            return ViewEntry(path, path, None, True, real.lstat(path), folder)
        if path == SHARED_MEMORY and self._memory_tree:
            return ViewEntry(path, self._memory_tree, path, True, real.lstat(path), folder)
        if path == self._temporary:  # a data set may wait in `$TMPDIR`
            return ViewEntry(path, path, self._usual_temporary, True, real.status(path), folder)
        lower = None if folder.lower is None else _join(folder.lower, name)
        if folder.in_upper:
            mark = f"{folder.upper}{os.sep}{MARKS}{os.sep}{name}"
            if real.access(mark, os.F_OK):
                with real.open(mark, "rb") as stream:
                    lower = os.fsdecode(stream.read()) or None
            status = real.status(upper)
            if status is not None:
                below = real.status(lower) if stat.S_ISDIR(status.st_mode) else None
                return ViewEntry(
                    path, upper, lower if below and stat.S_ISDIR(below.st_mode) else None, True, status, folder
                )
        status = real.status(lower)
        return ViewEntry(path, upper, lower if status else None, False, status, folder)

    def _walk(self, path: str, follow: bool, links: int) -> ViewEntry:
        head, name = os.path.split(path)
        if head == path:
            return self._root(path)
        if not name:  # a trailing separator
            entry = self._walk(head, True, links)
            if entry.status and not entry.is_folder:
                raise real.error(errno.ENOTDIR)
            return entry
        folder = self._folder(head, links)
        if name in (".", "..") and not folder.is_device:
            return folder if name == "." else self._folder(os.path.dirname(folder.path), links)
        entry = self.child(folder, name)
        if follow and entry.status and stat.S_ISLNK(entry.status.st_mode):
            if links >= _MOST_LINKS:
                raise real.error(errno.ELOOP)
            target = real.readlink(entry.location).removeprefix("\\\\?\\")
            return self._walk(os.path.join(folder.path, target), True, links + 1)
        return entry

    def _folder(self, path: str, links: int) -> ViewEntry:
        stamp = self._stamp[:]
        known = self._folders.get(path)
        if known and known[0] == stamp:
            return known[1]
        folder = self._walk(path, True, links)
        if not folder.is_folder and not folder.is_device:
            raise real.error(errno.ENOTDIR if folder.status else errno.ENOENT)
        if len(self._folders) > _MOST_REMEMBERED:
            self._folders.clear()
        if not self.owns(folder.path):  # native code changes these without a new stamp
            self._folders[path] = stamp, folder
        return folder

    def _root(self, path: str) -> ViewEntry:
        if os.name != "nt":
            return ViewEntry("/", self.tree, "/", True, real.lstat("/"), None)
        path = path.upper()
        upper = os.path.join(self.tree, path.encode().hex())
        return ViewEntry(path, upper, path, real.status(upper) is not None, real.lstat(path), None)


def location_of(descriptor: int) -> str | None:
    """Where an open file is on disk, if the system tells."""
    try:
        if sys.platform == "darwin":
            import fcntl

            return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        return real.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:
        return None


def _join(folder: str, name: str) -> str:
    return folder + name if folder[-1] == os.sep else folder + os.sep + name
