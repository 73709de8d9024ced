"""Put temporary files and compiler caches where native code can write them."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from gradwhy.model.imports import after_import
from gradwhy.sandbox.scratch import temporary_path

_VARIABLES = ("TMPDIR", "TEMP", "TMP", "SQLITE_TMPDIR")
_CACHES = (
    "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "PYTORCH_KERNEL_CACHE_PATH",
    "CUDA_CACHE_PATH", "NUMBA_CACHE_DIR",
)  # fmt: skip
_LONGEST_SOCKET_PATH = 100


def usual_folder() -> str:
    """What `tempfile.gettempdir` would choose, without the file that it writes to find out."""
    tempfile: Any = __import__("tempfile")
    candidates = [tempfile.tempdir] if tempfile.tempdir else tempfile._candidate_tempdir_list()
    usable = (folder for folder in candidates if os.path.isdir(folder) and os.access(folder, os.W_OK))
    return os.path.abspath(os.fsdecode(next(usable, os.curdir)))


def install(scratch: str, usual: str) -> None:
    folder = os.path.join(scratch, "tmp")
    os.makedirs(folder, exist_ok=True)
    short = temporary_path(scratch)
    os.environ.update(dict.fromkeys(_VARIABLES, short))
    _keep_for_native_code()
    os.environ.update({name: os.path.join(folder, name.lower()) for name in _CACHES})
    after_import("tempfile", functools.partial(_patch_tempfile, short, usual))
    after_import("multiprocessing.connection", functools.partial(_patch_sockets, min(short, scratch, key=len)))
    if "multiprocessing.process" in sys.modules:  # the parent's folder is outside the scratch folder
        sys.modules["multiprocessing.process"].current_process()._config.pop("tempdir", None)


def _keep_for_native_code() -> None:
    """A program that sets `TMPDIR` sees its own value. Native code could not write there, and keeps ours."""

    def sparing(original: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(original)
        def change(name: Any, *value: Any) -> None:
            if os.fsdecode(name) not in _VARIABLES:
                original(name, *value)

        return change

    vars(os).update(putenv=sparing(os.putenv), unsetenv=sparing(os.unsetenv))


def _patch_tempfile(folder: str, usual: str) -> None:
    """`gettempdir` stays as it was, since programs keep files there between runs. Only new names move."""
    tempfile: Any = sys.modules["tempfile"]
    tempfile.tempdir = usual
    original = tempfile._sanitize_params

    def sanitize(prefix: Any, suffix: Any, dir: Any) -> Any:
        prefix, suffix, chosen, kind = original(prefix, suffix, dir)
        if os.fsdecode(chosen) == usual:
            chosen = os.fsencode(folder) if kind is bytes else folder
        return prefix, suffix, chosen, kind

    tempfile._sanitize_params = sanitize


def _patch_sockets(folder: str) -> None:
    """DataLoader workers pass tensors through a socket, whose path has a short limit."""
    connection: Any = sys.modules["multiprocessing.connection"]
    original = connection.arbitrary_address

    def address(family: str) -> Any:
        if family != "AF_UNIX":
            return original(family)
        path = os.path.join(folder, os.urandom(5).hex())
        if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH and sys.platform == "linux":
            return f"\0gradwhy-{os.urandom(16).hex()}"
        return path

    connection.arbitrary_address = address
