"""Make, clear and remove the scratch folder of trials.

It lies among the user's temporary files, where there is room. But a socket's path holds little more than 100 bytes,
and torch makes its own in `TMPDIR`. So the trial reaches its temporary folder through a link with a short path.
What a trial writes to `/dev/shm` goes to a second folder there, as DataLoader workers pass their batches that way.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator

from gradwhy.sandbox import real

SHARED_MEMORY = "/dev/shm"
HOME = "sandbox"
COPIES = "copies"  # of large files, which outlast a trial
_SHORT_FOLDERS = ("/tmp", "/var/tmp", SHARED_MEMORY)
_SHORTCUT, _IN_MEMORY = "shortcut", "memory"  # links, by which the trial's processes find the other two places
_NEARLY_FULL = 1 << 20  # bytes


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    import tempfile

    scratch = tempfile.mkdtemp(prefix="gradwhy-")
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(_remove, scratch)
        if link := _link_to(os.path.realpath(scratch)):
            cleanup.callback(_remove, link)
            os.symlink(link, os.path.join(scratch, _SHORTCUT))
        if os.path.realpath(SHARED_MEMORY) == SHARED_MEMORY and os.access(SHARED_MEMORY, os.W_OK):
            in_memory = tempfile.mkdtemp(prefix="gradwhy-", dir=SHARED_MEMORY)
            cleanup.callback(_remove, in_memory)
            os.symlink(in_memory, os.path.join(scratch, _IN_MEMORY))
        yield scratch


def clear(scratch: str) -> None:
    """Remove all that a trial has left."""
    for folder in filter(None, (scratch, os.path.join(scratch, HOME), memory_folder(scratch))):
        for name in set(os.listdir(folder)) - {HOME, COPIES, _SHORTCUT, _IN_MEMORY}:
            _remove(os.path.join(folder, name))


def is_full(scratch: str) -> bool:
    return shutil.disk_usage(scratch).free < _NEARLY_FULL


def temporary_path(scratch: str) -> str:
    """The shortest path of the trial's temporary folder."""
    return os.path.join(_behind(scratch, _SHORTCUT) or scratch, "tmp")


def memory_folder(scratch: str) -> str | None:
    return _behind(scratch, _IN_MEMORY)


def _behind(scratch: str, link: str) -> str | None:
    try:
        return real.readlink(os.path.join(scratch, link))
    except OSError:
        return None


def _link_to(scratch: str) -> str | None:
    for parent in _SHORT_FOLDERS if os.name == "posix" else ():
        # A program may clear its temporary folder, which must not take the link.
        if os.path.dirname(scratch) == os.path.realpath(parent):
            break
        with contextlib.suppress(OSError):
            os.symlink(scratch, link := os.path.join(parent, f"gradwhy-{os.urandom(3).hex()}"))
            return link
    return None


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        return os.unlink(path)
    shutil.rmtree(path, ignore_errors=True)
    if os.path.exists(path):  # the program made parts of its view read-only
        for folder, folders, names in os.walk(path):
            for inner in (os.path.join(folder, name) for name in (*folders, *names)):
                if not os.path.islink(inner):
                    with contextlib.suppress(OSError):
                        os.chmod(inner, stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)
