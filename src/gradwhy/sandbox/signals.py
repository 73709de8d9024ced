"""A trial signals only its own processes. To it, as in a container, the others do not exist."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from typing import Any

from gradwhy.sandbox import processes, real, refusals
from gradwhy.sandbox.seccomp import StoppedCall

started: set[int] = set()  # by this process, for systems that do not tell


def install(server: int) -> None:
    """Check the signals that Python sends, where no supervisor does."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.kill", "os.killpg"):
            target, signal = arguments
            if not (target == server and not signal):
                _check(target if event == "os.kill" else -target, signal, server)

    sys.addaudithook(hook)


class NativeSignals:
    def signal(self, call: StoppedCall) -> int | None:
        target, signal = call.integer("process"), call.integer("signal")
        if "descriptor" in call.arguments:
            target = processes.number_in(call.about(f"fdinfo/{call.integer('descriptor')}"), "Pid")
            if target <= 0:
                raise real.error(errno.ESRCH)
        if target == os.getpid() and not signal:  # a question whether its parent lives
            return 0
        _check(target, signal, os.getpid())
        return None

    def steer(self, call: StoppedCall) -> None:
        """Change a process's limits, priority, cores or memory."""
        process = call.integer("process")
        if call.arguments.get("limit", 1) and not _is_own(process, os.getpid()):  # without a limit it only reads
            raise refusals.refuse(f"changing process {process}, which it did not start", errno.ESRCH)


def _check(target: int, signal: int, server: int) -> None:
    """A target is a process, 0 for the sender's group, -1 for everyone, or the negative number of a group."""
    if target == 0 or (target != -1 and _is_own(target, server)):
        return
    if signal and (target < 0 or sys.platform != "linux" or processes.of_thread(target)):
        whom = f"process {target}" if target > 0 else "other processes"
        raise refusals.refuse(f"sending signal {signal} to {whom}, which it did not start", errno.ESRCH)
    raise real.error(errno.ESRCH)


def _is_own(target: int, server: int) -> bool:
    if sys.platform == "linux":
        members = [target] if target > 0 else [one for one in processes.everyone() if _group_of(one) == -target]
        return any(server in processes.ancestors(member) for member in members)
    with contextlib.suppress(OSError, AttributeError):
        if os.getsid(abs(target)) == os.getsid(0):
            return True
    return abs(target) in (os.getpid(), *started)


def _group_of(process: int) -> int:
    try:
        return os.getpgid(process)
    except OSError:
        return 0
