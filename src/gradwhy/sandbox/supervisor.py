"""Decide, from outside a trial, on what its native code and its commands ask of the kernel."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import queue
import select
import socket
import sys
import threading
import time
from collections.abc import Callable

from gradwhy.model.errors import our_bug
from gradwhy.sandbox import kernel, refusals, seccomp, signals, temporary
from gradwhy.sandbox.native_files import NativeFiles
from gradwhy.sandbox.native_paths import NativePaths
from gradwhy.sandbox.native_sockets import NativeSockets
from gradwhy.sandbox.view import View


def submit(channel: int) -> bool:
    """Put this process under the supervisor at the other end of the channel. Whether that has worked."""
    if sys.platform != "linux":
        return False
    with socket.socket(fileno=channel) as link:
        link.sendall(b"%d" % os.getpid())
        if link.recv(1) != b"y":
            return False
        # Once the filter stands, this thread cannot send until the supervisor has the listener. An older thread can.
        listeners: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        courier = threading.Thread(target=lambda: (one := listeners.get()) and socket.send_fds(link, [b"."], [one]))
        courier.start()
        listeners.put(listener := seccomp.install())
        courier.join()
    if listener is None:
        return False
    os.close(listener)
    kernel.drop_capabilities()
    return True


class Supervisor:
    """For one trial, which is to inherit `channel`."""

    def __init__(self, scratch: str, offline: bool) -> None:
        view = View(os.path.realpath(scratch), temporary.usual_folder())
        refusals.keep_in(view.home)
        paths = NativePaths(view)
        self._parts = NativeFiles(view, paths), paths, NativeSockets(view, paths, offline), signals.NativeSignals()
        self._link, self._trials_end = socket.socketpair()
        self._listener: int | None = None
        self.channel = self._trials_end.fileno()

    def started(self) -> None:
        """The trial has its end of the channel."""
        self._trials_end.close()

    def forked(self) -> None:
        """This is the trial, which keeps only its end."""
        self._trials_end.detach()
        self._link.close()

    def serve(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            awaited = self._link.fileno() if self._listener is None else self._listener
            if sys.platform != "linux" or awaited < 0:
                return time.sleep(left)
            poll = select.poll()
            poll.register(awaited, select.POLLIN)
            for _, events in poll.poll(1000 * left):
                if self._listener is None:
                    self._greet()
                elif events & select.POLLIN:
                    self._decide(self._listener)
                else:  # all its processes have ended
                    return time.sleep(left)

    def _greet(self) -> None:
        with contextlib.suppress(OSError):
            message, listeners, _, _ = socket.recv_fds(self._link, 32, 1)
            if message.isdigit():
                return self._link.sendall(b"y" if _can_look_into(int(message)) else b"n")
            for self._listener in listeners:
                seccomp.hurry(self._listener)
        self._link.close()

    def _decide(self, listener: int) -> None:
        try:
            call = seccomp.StoppedCall(listener)
        except OSError:  # it was interrupted
            return
        decide = next(getattr(part, call.action) for part in self._parts if hasattr(part, call.action))
        _answer(call, functools.partial(decide, call))

    def close(self) -> None:
        self._link.close()
        self._trials_end.close()
        if self._listener is not None:
            os.close(self._listener)


def _answer(call: seccomp.StoppedCall, decide: Callable[[], int | Callable[[], int] | None]) -> None:
    try:
        result = decide()
    except OSError as error:
        result = -(error.errno or errno.EIO)
    except Exception as error:
        refusals.refuse(f"a system call, after {our_bug(error)}")
        result = -errno.EACCES
    if callable(result):
        threading.Thread(target=_answer, args=[call, result], daemon=True).start()
    else:
        call.answer(result)


def _can_look_into(process: int) -> bool:
    """The arguments of a call lie in its process's memory, which a security module may keep from us."""
    try:
        os.close(os.open(f"/proc/{process}/mem", os.O_RDWR))
    except OSError:
        return False
    return True
