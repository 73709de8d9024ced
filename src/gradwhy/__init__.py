"""Explain PyTorch autograd faults, down to the line and the variable."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gradwhy.model.findings import Finding
from gradwhy.model.version import __version__

if TYPE_CHECKING:
    from gradwhy.hosts.watch import Watch

__all__ = ["Finding", "__version__", "watch"]


def watch(*, select: Iterable[str] | None = None, ignore: Iterable[str] = (), quiet: bool = False) -> Watch:
    """A context manager that watches its block. Findings are printed unless `quiet`; a crash's go on its exception."""
    from gradwhy.hosts.watch import Watch

    return Watch(select, ignore, quiet)


def load_ipython_extension(shell: Any) -> None:
    from gradwhy.hosts import notebook

    notebook.load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from gradwhy.hosts import notebook

    notebook.unload(shell)
