"""Keep whatever our own code does, or fails to do, from reaching the program."""

from __future__ import annotations

import os
from collections.abc import Callable
from threading import RLock
from typing import Any, TypeVar

from gradwhy.hooks import compiling, torch_api

Result = TypeVar("Result")
# Seconds, after which a note goes without the lock. Its holder may be running a finalizer that waits for this thread.
_PATIENCE = 1.0


class Guard:
    __slots__ = ("_failed", "_process", "active", "lock", "quiet", "stepping")

    def __init__(self, failed: Callable[[Exception], None]) -> None:
        self._failed, self._process = failed, os.getpid()
        self.active = False
        self.quiet = True  # interceptors take no notes
        self.stepping: set[int] = set()  # nor in these threads, which are inside an optimizer's step
        self.lock = RLock()  # held for every note but a stamp, and never while the engine runs

    def switch_off(self) -> None:
        """Take no more notes, and wait for one that another thread is taking."""
        self.active, self.quiet = False, True
        if os.getpid() == self._process:  # a fork has the lock, but not the thread that would release it
            with self.lock:
                pass

    def fail(self, error: Exception) -> None:
        if self.active:
            self._failed(error)

    def note(self, action: Callable[..., object], *arguments: Any) -> None:
        """The same as `attempt`, in the midst of the program's own call of torch."""
        dynamo = compiling.set_eval_frame(None)
        try:
            self.lock.acquire(True, _PATIENCE)
            if not self.quiet and not compiling.is_compiling():
                with torch_api.without_overrides():
                    action(*arguments)
        except Exception as error:
            self.fail(error)
        finally:
            try:
                self.lock.release()
            except RuntimeError:  # it was not to be had
                pass
            compiling.set_eval_frame(dynamo)

    def attempt(self, action: Callable[..., Result], *arguments: Any) -> Result | None:
        """The result of an action, unseen by the compiler and by overrides. None if recording is off, or it fails."""
        if not self.active:
            return None
        dynamo = compiling.set_eval_frame(None)
        try:
            with self.lock, torch_api.without_overrides():
                return action(*arguments) if self.active else None
        except Exception as error:
            self.fail(error)
            return None
        finally:
            compiling.set_eval_frame(dynamo)
