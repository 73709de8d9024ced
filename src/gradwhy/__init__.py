"""Explain PyTorch autograd faults, down to the line and the variable."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gradwhy.model.findings import Finding
from gradwhy.model.version import __version__

if TYPE_CHECKING:
    from gradwhy.hosts.watch import Watch
    from gradwhy.report.answer import Answer

__all__ = ["Finding", "__version__", "watch", "why"]


def watch(*, select: Iterable[str] | None = None, ignore: Iterable[str] = (), quiet: bool = False) -> Watch:
    """A context manager that watches its block. Findings are printed unless `quiet`; a crash's go on its exception."""
    from gradwhy.hosts.watch import Watch

    return Watch(select, ignore, quiet)


def why(subject: object) -> Answer:
    """Whether a parameter, a tensor or a module learns, and if not, the line behind that.

    Call it after a backward pass: inside `watch()`, under `pytest --gradwhy`, or after `%load_ext gradwhy`.
    """
    from gradwhy.hosts.why import why

    return why(subject, sys._getframe(1))


def load_ipython_extension(shell: Any) -> None:
    from gradwhy.hosts import notebook

    notebook.load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from gradwhy.hosts import notebook

    notebook.unload(shell)
