"""Change the view, failing as the operating system would."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import sys
from collections.abc import Iterator

from gradwhy.sandbox import copies, real, refusals
from gradwhy.sandbox.view import MARKS, View, ViewEntry

_OWN_PROCESS = re.compile(r"/proc/(self|thread-self|\d+/task/\d+/comm)(/|$)")


def for_writing(view: View, entry: ViewEntry, flags: int) -> str:
    """Where to open the entry with these flags."""
    if entry.is_device:
        if not _is_harmless(entry.path):
            raise refusals.refuse(f"writing to {entry.path}")
        return entry.location
    if entry.status is None:
        if not flags & os.O_CREAT:
            raise real.error(errno.ENOENT)
        return for_creating(view, entry)
    if flags & os.O_CREAT and flags & os.O_EXCL:
        raise real.error(errno.EEXIST)
    if entry.is_folder:
        return own_folder(view, entry)  # an error, unless this asks for a nameless file in it
    if entry.in_upper or stat.S_ISLNK(entry.status.st_mode):  # a link is an error here
        return entry.location
    if not stat.S_ISREG(entry.status.st_mode):
        raise refusals.refuse(f"writing to {entry.path}, which another process may be reading")
    if not real.access(entry.location, os.W_OK):
        raise real.error(errno.EACCES)
    return own(view, entry, contents=not flags & os.O_TRUNC)


def _is_harmless(device: str) -> bool:
    """Whether it is an accelerator, a terminal or the like, and no disk and no setting of the kernel."""
    if device.startswith(("/proc/", "/sys/")):
        return bool(_OWN_PROCESS.match(device))
    if os.name == "nt" or device.startswith(("/dev/fd/", "/dev/std")):
        return True
    return stat.S_ISCHR(real.stat(device).st_mode)


def for_creating(view: View, entry: ViewEntry) -> str:
    if entry.status is not None:
        raise real.error(errno.EEXIST)
    if not entry.is_device:
        _own_parent(view, entry)
    return entry.upper


def own_folder(view: View, folder: ViewEntry) -> str:
    """The folder's upper place, made empty if it has none."""
    if not folder.in_upper and folder.status is not None:
        if folder.parent is not None:
            own_folder(view, folder.parent)
        with contextlib.suppress(FileExistsError):  # another process was first
            real.mkdir(folder.upper)
            real.chmod(folder.upper, stat.S_IMODE(folder.status.st_mode) | stat.S_IRWXU)
            real.utime(folder.upper, ns=(folder.status.st_atime_ns, folder.status.st_mtime_ns))
        view.changed()
    return folder.upper


def own(view: View, entry: ViewEntry, contents: bool = True) -> str:
    """The upper place of an entry that exists, made if it has none."""
    if entry.in_upper:
        return entry.upper
    if entry.status is None:
        raise real.error(errno.ENOENT)
    if entry.is_folder or entry.parent is None:
        return own_folder(view, entry)
    own_folder(view, entry.parent)
    if stat.S_ISLNK(entry.status.st_mode):
        real.symlink(real.readlink(entry.location), entry.upper)
        return entry.upper
    with _draft(view, entry.upper) as draft:
        source = entry.location if contents and stat.S_ISREG(entry.status.st_mode) else os.devnull
        copies.place(source, entry.status, draft, view.store_beside(entry.upper))
        try:
            real.link(draft, entry.upper)  # unlike a rename, this keeps a copy that another process is writing to
        except OSError:
            if real.status(entry.upper) is None:
                real.replace(draft, entry.upper)
    return entry.upper


def is_large(entry: ViewEntry) -> bool:
    is_a_real_file = not entry.in_upper and not entry.is_folder
    return is_a_real_file and entry.status is not None and entry.status.st_size > copies.LARGE


def remove_file(view: View, entry: ViewEntry) -> None:
    if entry.is_device:
        raise real.error(errno.EPERM)
    if entry.status is None:
        raise real.error(errno.ENOENT)
    if entry.is_folder:
        raise real.error(errno.EISDIR if sys.platform == "linux" else errno.EPERM)
    _own_parent(view, entry)
    hide(view, entry)


def hide(view: View, entry: ViewEntry) -> None:
    _set_lower(view, entry, None)
    if entry.in_upper:
        real.unlink(entry.upper)
    view.changed()


def remove_folder(view: View, entry: ViewEntry) -> None:
    if view.names(entry):
        raise real.error(errno.ENOTEMPTY)
    _own_parent(view, entry)
    _set_lower(view, entry, None)
    if entry.in_upper:
        marks = os.path.join(entry.upper, MARKS)
        if real.status(marks):
            for name in real.listdir(marks):
                real.unlink(os.path.join(marks, name))
            real.rmdir(marks)
        real.rmdir(entry.upper)
    view.changed()


def rename(view: View, source: ViewEntry, target: ViewEntry) -> None:
    if source.is_device or target.is_device:
        raise real.error(errno.EXDEV)
    if source.status is None:
        raise real.error(errno.ENOENT)
    if target.status is not None and os.path.samestat(source.status, target.status):
        return
    if real.beneath(target.path, source.path):
        raise real.error(errno.EINVAL)
    if real.beneath(source.path, target.path):
        raise real.error(errno.ENOTEMPTY)
    if target.status is not None and source.is_folder != target.is_folder:
        raise real.error(errno.ENOTDIR if source.is_folder else errno.EISDIR)
    _own_parent(view, source)
    _own_parent(view, target)
    if target.is_folder:
        remove_folder(view, target)
    if source.in_upper:
        real.replace(source.upper, target.upper)
    _set_lower(view, target, source.lower)
    if not source.in_upper and target.in_upper and not target.is_folder:
        real.unlink(target.upper)
    _set_lower(view, source, None)
    view.changed()


def link(view: View, source: ViewEntry, target: ViewEntry, keeps_inode: bool = False) -> None:
    """With `keeps_inode` a real file is not copied, and a later write to one of its names leaves the other."""
    if source.status is None and not source.is_device:
        raise real.error(errno.ENOENT)
    place = for_creating(view, target)
    if source.is_folder:
        raise real.error(errno.EPERM)
    if is_large(source) or (keeps_inode and not source.in_upper):
        _set_lower(view, target, source.lower)
    elif os.name == "nt":
        real.link(own(view, source), place)
    else:
        real.link(own(view, source), place, follow_symlinks=source.is_device)


def _own_parent(view: View, entry: ViewEntry) -> None:
    folder = entry.parent
    if folder is None or entry.path in view.stores:
        raise real.error(errno.EBUSY)
    if folder.lower is not None and not real.access(folder.lower, os.W_OK):
        raise real.error(errno.EACCES)
    own_folder(view, folder)


def _set_lower(view: View, entry: ViewEntry, lower: str | None) -> None:
    assert entry.parent is not None
    name = os.path.basename(entry.path)
    marks = os.path.join(own_folder(view, entry.parent), MARKS)
    if lower is None and not (entry.parent.lower and real.status(os.path.join(entry.parent.lower, name))):
        with contextlib.suppress(FileNotFoundError):
            real.unlink(os.path.join(marks, name))
        return
    with contextlib.suppress(FileExistsError):
        real.mkdir(marks)
    with _draft(view, marks) as draft:
        with real.open(draft, "wb") as stream:
            stream.write(os.fsencode(lower or ""))
        real.replace(draft, os.path.join(marks, name))


@contextlib.contextmanager
def _draft(view: View, beside: str) -> Iterator[str]:
    """A place to prepare a file, so that other processes never see half of it."""
    path = os.path.join(view.store_beside(beside), os.urandom(8).hex())
    try:
        yield path
    finally:
        with contextlib.suppress(OSError):
            real.unlink(path)
