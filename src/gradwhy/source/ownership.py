"""Tell the user's code from library code."""

from __future__ import annotations

import os
import sysconfig
from collections.abc import Callable

Locate = Callable[[str], tuple[str, int] | None]

_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})


def _folder(path: str) -> str:
    return os.path.join(os.path.normcase(os.path.realpath(path)), "")


_libraries = [_folder(sysconfig.get_path("stdlib")), _folder(os.path.dirname(os.path.dirname(__file__)))]
_claimed: list[str] = []
_kernel: list[Locate] = []
_verdicts: dict[str, bool] = {}


def add_library(folder: str) -> None:
    """Count a folder as library code wherever it is, as for a torch built from source."""
    _libraries.append(_folder(folder))
    _verdicts.clear()


def claim(path: str) -> None:
    """Count a file or folder as the user's although it is installed: they asked to run it."""
    _claimed.append(_folder(path))
    _verdicts.clear()


def locate_cells(locate: Locate | None) -> None:
    """Let a running kernel say which cell a code object's file name stands for."""
    _kernel[:] = [locate] if locate else []


def cell_behind(file: str) -> tuple[str, int] | None:
    """The cell's path, and the number to add to its lines."""
    return _kernel[0](file) if _kernel else None


def is_installed(file: str) -> bool:
    path = _folder(file)
    return path.startswith(tuple(_libraries)) or not _PACKAGE_FOLDERS.isdisjoint(path.split(os.sep))


def is_users(file: str) -> bool:
    if file.startswith("<timed e"):  # the code under `%%time`
        return bool(_kernel)
    verdict = _verdicts.get(file)
    if verdict is None:
        if file.startswith("<"):
            verdict = file.startswith(("<ipython-input", "<stdin", "<python-input"))
        else:
            verdict = _folder(file).startswith(tuple(_claimed)) or not is_installed(file)
        _verdicts[file] = verdict
    return verdict
