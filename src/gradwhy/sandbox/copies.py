"""Copy a real file that a trial opens for updating. A large copy that stays unchanged serves the next trial too."""

from __future__ import annotations

import contextlib
import errno
import mmap
import os
import shutil
import stat
import sys
from typing import BinaryIO

from gradwhy.model.words import megabytes
from gradwhy.sandbox import real, refusals
from gradwhy.sandbox.scratch import COPIES

LARGE = 32 << 20  # bytes; such a file is copied only to change its contents
_BLOCK = 1 << 20
_FICLONE = 0x40049409


def place(source: str, status: os.stat_result, target: str, store: str) -> None:
    """Make `target` a copy of the file. `store` is a folder on the target's disk."""
    if status.st_size <= LARGE or source == os.devnull:
        return _copy(source, status, target)
    with contextlib.suppress(FileExistsError):
        real.mkdir(os.path.join(store, COPIES))
    kept = os.path.join(store, COPIES, f"{status.st_dev}-{status.st_ino}")
    with contextlib.suppress(OSError):
        if _is_unchanged(kept, source, status):
            return real.link(kept, target)
        real.unlink(kept)
    _copy(source, status, target)
    with contextlib.suppress(OSError):
        real.link(target, kept)


def _is_unchanged(kept: str, source: str, status: os.stat_result) -> bool:
    now = real.lstat(kept)
    if (now.st_size, now.st_mtime_ns, now.st_mode) != (status.st_size, status.st_mtime_ns, status.st_mode):
        return False
    if _dates_mapped_writes(f"{kept}-{os.getpid()}"):
        return True
    with real.open(kept, "rb") as one, real.open(source, "rb") as other:
        return all(block == other.read(_BLOCK) for block in iter(lambda: one.read(_BLOCK), b""))


def _dates_mapped_writes(probe: str) -> bool:
    """Whether a write through a memory map changes a file's time on this disk. In memory it does not."""
    try:
        with real.open(probe, "w+b", buffering=0) as stream:
            stream.write(b"a")
            real.utime(probe, ns=(0, 0))
            with mmap.mmap(stream.fileno(), 1) as mapped:
                mapped[0] += 1
        return real.lstat(probe).st_mtime_ns != 0
    finally:
        real.unlink(probe)


def _copy(source: str, status: os.stat_result, target: str) -> None:
    with real.open(source, "rb", buffering=0) as reader, real.open(target, "wb") as writer:
        if source != os.devnull and not _share_blocks(reader, writer):
            _check_room(source, status, target)
            _copy_blocks(reader, writer, status.st_size)
    real.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
    real.chmod(target, stat.S_IMODE(status.st_mode))


def _share_blocks(reader: BinaryIO, writer: BinaryIO) -> bool:
    """Btrfs and XFS can."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.ioctl(writer.fileno(), _FICLONE, reader.fileno())
            return True
    return False


def _check_room(source: str, status: os.stat_result, target: str) -> None:
    size = min(status.st_size, 512 * getattr(status, "st_blocks", status.st_size))
    if size > (free := shutil.disk_usage(os.path.dirname(target)).free):
        raise refusals.refuse(
            f"updating {source}: a copy takes {megabytes(size)}, and the disk of the scratch folder has only "
            f"{megabytes(free)} free. Open the file read-only, or set TMPDIR to a larger disk",
            errno.ENOSPC,
        )


def _copy_blocks(reader: BinaryIO, writer: BinaryIO, size: int) -> None:
    """Holes are left out: an LMDB file may span a terabyte."""
    position = 0
    while position < size:
        try:
            position = reader.seek(position, getattr(os, "SEEK_DATA", os.SEEK_SET))
        except OSError as error:
            if error.errno == errno.ENXIO:  # only a hole is left
                break
        if not (block := reader.read(_BLOCK)):
            break
        writer.seek(position)
        position += writer.write(block)
    writer.truncate(size)
