"""The file functions of `os` and `io`, working on the view."""

from __future__ import annotations

import errno
import os
import stat
import threading
from collections.abc import Callable
from typing import Any

from gradwhy.sandbox import changes, real, refusals
from gradwhy.sandbox.listing import Listed, Listing, plain_kind
from gradwhy.sandbox.view import View, ViewEntry, location_of

AnyFunction = Callable[..., Any]


class _Opening(threading.local):
    path: object = None


# Python audits `open` under the name that it was given, before the opener chooses the place.
opening = _Opening()


class FileFunctions:
    def __init__(self, view: View) -> None:
        self.view = view

    def find(self, path: Any, follow: bool = True, dir_fd: int | None = None) -> ViewEntry:
        if isinstance(path, int):
            found = self.view.path_of(path)
            if found is None:
                raise refusals.refuse(f"using file descriptor {path}, whose path is unknown")
            path = found
        return self.view.find(os.fsdecode(path), follow, dir_fd)

    def existing(self, path: Any, follow: bool = True, dir_fd: int | None = None) -> ViewEntry:
        entry = self.find(path, follow, dir_fd)
        if entry.status is None and not entry.is_device:
            raise real.error(errno.ENOENT)
        return entry

    def open_stream(
        self,
        file: Any,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        closefd: bool = True,
        opener: AnyFunction | None = None,
    ) -> Any:
        opening.path = file = os.fspath(file) if isinstance(file, os.PathLike) else file
        try:
            return real.builtin_open(file, mode, buffering, encoding, errors, newline, closefd, opener or self.opener)
        finally:
            opening.path = None

    def opener(self, path: Any, flags: int) -> int:
        try:
            return self.open(path, flags, 0o666)
        except OSError as error:
            error.filename = path
            raise

    def open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        entry = self.find(path, not (exclusive or flags & getattr(os, "O_NOFOLLOW", 0)), dir_fd)
        if flags & real.WRITING:
            if entry.status is None and flags & os.O_CREAT and os.fsdecode(path).endswith(os.sep):
                raise real.error(errno.EISDIR)
            return real.open_descriptor(changes.for_writing(self.view, entry, flags), flags, mode)
        descriptor = real.open_descriptor(entry.location, flags, mode)
        if entry.is_folder:
            self.view.note_folder(os.fstat(descriptor), entry)
        return descriptor

    def stat(self, path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> os.stat_result:
        if isinstance(path, int):
            return real.stat(path)
        entry = self.existing(path, follow_symlinks, dir_fd)
        if entry.status is None or entry.is_folder:  # a folder's status may be a remembered one
            return real.stat(entry.location, follow_symlinks=follow_symlinks)
        return entry.status

    def lstat(self, path: Any, *, dir_fd: int | None = None) -> os.stat_result:
        return self.stat(path, dir_fd=dir_fd, follow_symlinks=False)

    def access(self, path: Any, mode: int, *, dir_fd: int | None = None, **options: Any) -> bool:
        try:
            entry = self.existing(path, options.get("follow_symlinks", True), dir_fd)
        except OSError:
            return False
        return real.access(entry.lower or entry.location, mode, **options)

    def readlink(self, path: Any, *, dir_fd: int | None = None) -> str | bytes:
        return _like(path, real.readlink(self.existing(path, False, dir_fd).location))

    def listdir(self, path: Any = None) -> list[Any]:
        names = self.view.names(self.find("." if path is None else path))
        return [os.fsencode(name) for name in names] if _is_bytes(path) else names

    def scandir(self, path: Any = None) -> Any:
        given = "." if path is None else path
        folder = self.find(given)
        if folder.is_device:
            return real.scandir(given)
        names = self.view.names(folder)
        kinds = {}
        if folder.is_untouched:  # spares a large data set one `stat` for each file
            with real.scandir(folder.location) as entries:
                kinds = {entry.name: plain_kind(entry) for entry in entries}
        shown = "" if isinstance(given, int) else os.path.join(os.fsdecode(given), "")
        full = os.path.join(folder.path, "")
        spell = os.fsencode if _is_bytes(given) else str
        return Listing(Listed(spell(name), spell(shown + name), full + name, kinds.get(name)) for name in names)

    def getcwd(self) -> str:
        return self.view.cwd()

    def getcwdb(self) -> bytes:
        return os.fsencode(self.view.cwd())

    def chdir(self, path: Any) -> None:
        real.chdir(self.working_folder(path))

    def working_folder(self, path: Any) -> str:
        """A place on disk from which `getcwd` can tell the folder; the real one if possible, for native readers."""
        folder = self.existing(path)
        if not folder.is_folder and not folder.is_device:
            raise real.error(errno.ENOTDIR)
        return folder.path if folder.lower == folder.path else changes.own_folder(self.view, folder)

    def mkdir(self, path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
        real.mkdir(changes.for_creating(self.view, self.find(path, False, dir_fd)), mode)

    def unlink(self, path: Any, *, dir_fd: int | None = None) -> None:
        changes.remove_file(self.view, self.find(path, False, dir_fd))

    def rmdir(self, path: Any, *, dir_fd: int | None = None) -> None:
        if os.path.basename(os.fsdecode(path)) == ".":
            raise real.error(errno.EINVAL)
        changes.remove_folder(self.view, self.find(path, False, dir_fd))

    def rename(self, src: Any, dst: Any, **options: Any) -> None:
        if os.name == "nt" and self.find(dst, False).status:
            raise real.error(errno.EEXIST)
        self.replace(src, dst, **options)

    def replace(self, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
        source, target = self.find(src, False, src_dir_fd), self.find(dst, False, dst_dir_fd)
        cwd = self.view.cwd() if source.is_folder else ""
        changes.rename(self.view, source, target)
        if source.is_folder:  # the working folder and open folders move along
            if real.beneath(cwd, source.path):
                self.chdir(target.path + cwd[len(source.path) :])
            for identity, path in list(self.view.opened_folders.items()):
                if real.beneath(path, source.path):
                    self.view.opened_folders[identity] = target.path + path[len(source.path) :]

    def link(
        self,
        src: Any,
        dst: Any,
        *,
        src_dir_fd: int | None = None,
        dst_dir_fd: int | None = None,
        follow_symlinks: bool = True,
    ) -> None:
        source = self.existing(src, follow_symlinks, src_dir_fd)
        changes.link(self.view, source, self.find(dst, False, dst_dir_fd))

    def symlink(self, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
        real.symlink(src, changes.for_creating(self.view, self.find(dst, False, dir_fd)), target_is_directory)

    def truncate(self, path: Any, length: int) -> None:
        if isinstance(path, int):
            return os.ftruncate(path, length)
        descriptor = self.open(path, os.O_WRONLY | (0 if length else os.O_TRUNC))
        try:
            os.ftruncate(descriptor, length)
        finally:
            os.close(descriptor)

    def reading(self, original: AnyFunction) -> AnyFunction:
        """The version for the view of a function that only inspects its first argument."""

        def call(path: Any = ".", *arguments: Any, **options: Any) -> Any:
            if not isinstance(path, int):
                path = self.existing(path, options.get("follow_symlinks", True)).location
            return original(path, *arguments, **options)

        return call

    def creating(self, original: AnyFunction) -> AnyFunction:
        def call(path: Any, *arguments: Any, dir_fd: int | None = None, **options: Any) -> Any:
            return original(changes.for_creating(self.view, self.find(path, False, dir_fd)), *arguments, **options)

        return call

    def relabelling(self, original: AnyFunction, follow: bool = True) -> AnyFunction:
        """The version for the view of a function that changes a mode, an owner, a time or an attribute."""

        def call(path: Any, *arguments: Any, dir_fd: int | None = None, **options: Any) -> Any:
            if isinstance(path, int) and not holds_real_file(self.view, path):
                return original(path, *arguments, **options)
            entry = self.existing(path, options.get("follow_symlinks", follow), dir_fd)
            if changes.is_large(entry):  # not worth copying a data set for
                return None
            return original(changes.own(self.view, entry), *arguments, **options)

        return call


def holds_real_file(view: View, descriptor: int) -> bool:
    """Whether the descriptor was opened on one of the real files, to read it."""
    status = os.fstat(descriptor)
    location = location_of(descriptor)
    if location is None or not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        return False
    return status.st_nlink > 0 and not view.owns(location)


def _is_bytes(path: Any) -> bool:
    return path is not None and not isinstance(path, int) and isinstance(os.fspath(path), bytes)


def _like(path: Any, text: str) -> str | bytes:
    return os.fsencode(text) if _is_bytes(path) else text
