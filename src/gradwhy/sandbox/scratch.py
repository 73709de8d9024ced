"""Make and remove a trial's scratch folder.

It lies among the user's temporary files, where there is room. But a socket's path holds little more than 100 bytes,
and torch makes its own in `TMPDIR`. So the trial reaches its temporary folder through a link with a short path.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator

from gradwhy.sandbox import real

_SHORT_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
_NOTE = "shortcut"  # a link to the link, for the trial's processes


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    import tempfile

    scratch = tempfile.mkdtemp(prefix="gradwhy-")
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(_remove, scratch)
        if link := _link_to(os.path.realpath(scratch)):
            cleanup.callback(_unlink, link)
            os.symlink(link, os.path.join(scratch, _NOTE))
        yield scratch


def temporary_path(scratch: str) -> str:
    """The shortest path of the trial's temporary folder."""
    try:
        return os.path.join(real.readlink(os.path.join(scratch, _NOTE)), "tmp")
    except OSError:
        return os.path.join(scratch, "tmp")


def _link_to(scratch: str) -> str | None:
    for parent in _SHORT_FOLDERS if os.name == "posix" else ():
        # A program may clear its temporary folder, which must not take the link.
        if os.path.dirname(scratch) == os.path.realpath(parent):
            break
        with contextlib.suppress(OSError):
            os.symlink(scratch, link := os.path.join(parent, f"gradwhy-{os.urandom(3).hex()}"))
            return link
    return None


def _unlink(link: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(link)


def _remove(scratch: str) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    if os.path.exists(scratch):  # the program made parts of its view read-only
        for folder, folders, names in os.walk(scratch):
            for path in (os.path.join(folder, name) for name in (*folders, *names)):
                if not os.path.islink(path):
                    with contextlib.suppress(OSError):
                        os.chmod(path, stat.S_IRWXU)
        shutil.rmtree(scratch, ignore_errors=True)
