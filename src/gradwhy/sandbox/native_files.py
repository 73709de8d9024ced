"""The system calls for files, working on the view. None leaves a call to the kernel, and a function may wait."""

from __future__ import annotations

import errno
import os
import stat
import struct
from collections import deque
from collections.abc import Callable

from gradwhy.sandbox import changes, processes, real, refusals
from gradwhy.sandbox.native_paths import NamedFile, NativePaths
from gradwhy.sandbox.seccomp import EMPTY_PATH, StoppedCall
from gradwhy.sandbox.view import View, ViewEntry

_NO_REPLACE, _REMOVE_FOLDER, _FOLLOW = 1, 0x200, 0x400
_RECORD = struct.Struct("=QqHB")  # of a listing: the inode, a position, its own size, and the kind of file


class NativeFiles:
    def __init__(self, view: View, paths: NativePaths) -> None:
        self._view, self._paths = view, paths
        self._listings: dict[tuple[int, str], dict[int, deque[str]]] = {}  # by thread, folder and descriptor

    def open(self, call: StoppedCall) -> int | Callable[[], int] | None:
        flags = call.integer("flags", os.O_CREAT | os.O_WRONLY | os.O_TRUNC)
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise real.error(errno.EOPNOTSUPP)  # callers then make a file with a name
        if flags & os.O_PATH:  # such a descriptor cannot be handed over, and one for reading does as well
            flags &= os.O_CLOEXEC | os.O_DIRECTORY | os.O_NOFOLLOW
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        named = self._paths.named(call, not (exclusive or flags & os.O_NOFOLLOW))
        entry = named.entry
        self._listings.pop((call.thread, entry.path), None)
        if flags & real.WRITING:
            location = changes.for_writing(self._view, entry, flags)
            if entry.is_device or location == os.path.realpath(named.raw):
                return None
        elif named.is_direct:
            return None
        else:
            location = named.location

        def hand_over() -> int:
            return call.hand_over(os.open(location, flags, call.integer("mode")), flags)

        # A named pipe waits for its other end, whose call must be answered meanwhile.
        return hand_over if entry.status and stat.S_ISFIFO(entry.status.st_mode) else hand_over()

    def inspect(self, call: StoppedCall) -> int | None:
        if "name" in call.arguments and not call.text("name"):  # the link that a descriptor stands for
            return None
        named = self._paths.named(call)
        return None if named.is_direct else call.repeat(named.location)

    def read_attribute(self, call: StoppedCall) -> int | None:
        return None if self._paths.named(call).is_direct else -errno.ENOTSUP

    def write_attribute(self, call: StoppedCall) -> int:
        return -errno.ENOTSUP

    def execute(self, call: StoppedCall) -> None:
        if call.integer("options") & EMPTY_PATH:
            return
        named = self._paths.named(call)
        if not named.is_direct:
            raise refusals.refuse(f"a command to start {named.entry.path}, which the trial has written or moved")

    def list_folder(self, call: StoppedCall) -> int | None:
        descriptor = call.integer("descriptor")
        if processes.number_in(call.about(f"fdinfo/{descriptor}"), "flags") & real.UNMERGED:
            return None
        folder = self._view.find(self._view.path_behind(call.about(f"fd/{descriptor}")))
        key = call.thread, folder.path
        if folder.is_device or not folder.in_upper:
            return None
        listings = self._listings.setdefault(key, {})
        if descriptor not in listings:
            listings[descriptor] = deque([".", "..", *self._view.names(folder)])
        names, records = listings[descriptor], bytearray()
        while names and len(records) + len(record := self._record(folder, names[0])) <= call.integer("size"):
            records += record
            names.popleft()
        if not records:
            del listings[descriptor]
        return call.write("buffer", bytes(records))

    def _record(self, folder: ViewEntry, name: str) -> bytes:
        status = folder.status if name in (".", "..") else self._view.child(folder, name).status
        text = os.fsencode(name)
        size = (_RECORD.size + len(text) + 8) // 8 * 8
        inode, kind = (status.st_ino, stat.S_IFMT(status.st_mode) >> 12) if status else (1, 0)
        return (_RECORD.pack(inode, 1, size, kind) + text).ljust(size, b"\0")

    def create(self, call: StoppedCall) -> int:
        if stat.S_IFMT(call.integer("mode")) in (stat.S_IFBLK, stat.S_IFCHR):
            raise real.error(errno.EPERM)
        named = self._paths.named(call)
        if named.entry.is_device and os.path.lexists(named.raw):
            raise real.error(errno.EEXIST)
        return call.repeat(changes.for_creating(self._view, _changeable(named)))

    def symlink(self, call: StoppedCall) -> int:
        os.symlink(call.text("contents"), changes.for_creating(self._view, _changeable(self._paths.named(call))))
        return 0

    def link(self, call: StoppedCall) -> int:
        source = self._paths.named(call, bool(call.integer("flags") & _FOLLOW))
        changes.link(
            self._view, _changeable(source), _changeable(self._paths.target(call)), keeps_inode=True
        )  # git checks it
        return 0

    def rename(self, call: StoppedCall) -> int:
        source, target, flags = self._paths.named(call).entry, self._paths.target(call).entry, call.integer("flags")
        if flags & ~_NO_REPLACE:
            raise real.error(errno.EINVAL)
        if flags and target.status:
            raise real.error(errno.EEXIST)
        changes.rename(self._view, source, target)
        return 0

    def unlink(self, call: StoppedCall) -> int:
        if call.integer("flags") & _REMOVE_FOLDER:
            return self.rmdir(call)
        changes.remove_file(self._view, self._paths.named(call).entry)
        return 0

    def rmdir(self, call: StoppedCall) -> int:
        changes.remove_folder(self._view, _changeable(self._paths.named(call)))
        return 0

    def truncate(self, call: StoppedCall) -> int:
        return call.repeat(changes.for_writing(self._view, _changeable(self._paths.named(call)), os.O_WRONLY))

    def relabel(self, call: StoppedCall) -> int | None:
        """Change a mode, an owner or a time."""
        if not call.arguments.get("path", 1) or (call.integer("options") & EMPTY_PATH and not call.text("path")):
            return self.relabel_open_file(call)
        entry = _changeable(self._paths.named(call))
        return 0 if changes.is_large(entry) else call.repeat(changes.own(self._view, entry))

    def relabel_open_file(self, call: StoppedCall) -> int | None:
        """A real file can be open only for reading, and keeps its labels."""
        return None if self._view.owns(os.readlink(call.about(f"fd/{call.integer('at')}"))) else 0


def _changeable(named: NamedFile) -> ViewEntry:
    """The supervisor has rights that the trial has not, so it touches nothing that the view cannot hold."""
    if named.entry.is_device:
        raise real.error(errno.EPERM)
    return named.entry
