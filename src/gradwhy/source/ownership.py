"""Tell the user's code from library code."""

from __future__ import annotations

import os
import sys
import sysconfig
from types import CodeType
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from gradwhy.source.compiled import Relocation


class CellOrigin(NamedTuple):
    """The cell that some code came from."""

    path: str
    shift: int  # to add to the code's lines
    relocation: Relocation | None  # and after that, where IPython has moved more


class Cells(Protocol):
    def origin_of(self, code: CodeType) -> CellOrigin | None: ...

    def owns(self, file: str) -> bool: ...


_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})
_KERNELS_OWN = (
    "IPython ipykernel ipykernel_launcher.py traitlets tornado decorator decorator.py nest_asyncio.py".split()
)


def _folder(path: str) -> str:
    return os.path.join(os.path.normcase(os.path.realpath(path)), "")


_libraries = [_folder(sysconfig.get_path("stdlib")), _folder(os.path.dirname(os.path.dirname(__file__)))]
_claimed: list[str] = []
_kernel: list[Cells] = []
_verdicts: dict[str, bool] = {}


def add_library(folder: str) -> None:
    """Count a folder or a file as library code wherever it is, as for a torch built from source."""
    _libraries.append(_folder(folder))
    _verdicts.clear()


def claim(path: str) -> None:
    """Count a file or folder as the user's although it is installed: they asked to run it."""
    _claimed.append(_folder(path))
    _verdicts.clear()


def locate_cells(cells: Cells | None) -> None:
    """Let a running kernel say which cell a code object came from."""
    _kernel[:] = [cells] if cells else []
    if cells and (file := getattr(sys.modules.get("IPython"), "__file__", None)):
        for name in _KERNELS_OWN:  # wherever they are installed, as by `pip install --target`
            add_library(os.path.join(os.path.dirname(os.path.dirname(file)), name))


def cell_behind(code: CodeType) -> CellOrigin | None:
    return _kernel[0].origin_of(code) if _kernel else None


def is_installed(file: str) -> bool:
    path = _folder(file)
    return path.startswith(tuple(_libraries)) or not _PACKAGE_FOLDERS.isdisjoint(path.split(os.sep))


def is_users(file: str) -> bool:
    if _kernel and _kernel[0].owns(file):
        return True
    verdict = _verdicts.get(file)
    if verdict is None:
        if file.startswith("<"):
            verdict = file.startswith(("<ipython-input", "<stdin", "<python-input"))
        else:
            verdict = _folder(file).startswith(tuple(_claimed)) or not is_installed(file)
        _verdicts[file] = verdict
    return verdict
