"""The sessions that are open in this process. Only the innermost records."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gradwhy.engine.session import Session

_open: list[Session] = []


def innermost_session() -> Session | None:
    return _open[-1] if _open else None


def enter(session: Session) -> None:
    if _open:
        _open[-1].pause()
    _open.append(session)


def leave(session: Session) -> None:
    if session in _open:
        was_innermost = _open[-1] is session
        _open.remove(session)
        if was_innermost and _open:
            _open[-1].resume_after(session)


def _stop_in_child() -> None:
    """Stop all recording. DataLoader workers run the program's code, not ours."""
    while _open:
        _open.pop().abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)
