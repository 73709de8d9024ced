"""The process that runs trials. It outlives a killed `gradwhy fix` just long enough to clean up."""

from __future__ import annotations

import contextlib
import functools
import gc
import glob
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import warnings
from typing import IO, NoReturn

from gradwhy import sandbox
from gradwhy.model.trials import Trial
from gradwhy.repair.trial import PROGRESS, RESULT, RepairTrial, Request

_GRACE = 10.0  # seconds for a trial that has run out of time to say what it saw
_SET_CHILD_SUBREAPER = 36
_OUTPUT = "output.txt"
# Forking saves each trial the import of torch. On macOS it is unsafe after system libraries have loaded.
_FORKS = sys.platform == "linux" and not os.environ.get("GRADWHY_NO_FORK")


def _run_here(request: Request, scratch: str) -> NoReturn:
    if request.maps:
        from gradwhy.repair.map_trial import MapTrial

        MapTrial(request, scratch).main()
    RepairTrial(request, scratch).main()


@functools.cache
def _preload() -> None:
    """Import, once and before forking, what every trial of `fix` would: torch, the recorder and the rules."""
    from gradwhy.engine import watching  # noqa: F401
    from gradwhy.record.measures import preload
    from gradwhy.rules import registry

    preload()
    for name in registry.NAMES:
        registry.create(name)
    gc.freeze()  # or each trial's collector copies every page of this process


class Server:
    def __init__(self) -> None:
        self._input, self._output = os.dup(0), os.dup(1)
        with open(os.devnull, "r+b") as nothing:
            os.dup2(nothing.fileno(), 0)
            os.dup2(nothing.fileno(), 1)
        self._requests: queue.Queue[Request | None] = queue.Queue()
        self._abandoned = threading.Event()

    def main(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        signal.signal(signal.SIGTERM, lambda *_: self._abandon())
        if _FORKS:
            _adopt_orphans()
        with open(self._output, "wb") as answers:
            while (request := self._requests.get()) is not None:
                if _FORKS and not request.maps:
                    _preload()
                with sandbox.scratch_folder() as scratch:
                    trial = self._run(request, scratch, answers)
                pickle.dump(trial, answers)
                answers.flush()

    def _listen(self) -> None:
        stream: IO[bytes] = open(self._input, "rb", closefd=False)
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._requests.put(pickle.load(stream))
        self._abandon()

    def _abandon(self) -> None:
        self._abandoned.set()
        self._requests.put(None)

    def _run(self, request: Request, scratch: str, answers: IO[bytes]) -> Trial:
        deadline = time.monotonic() + request.timeout + _GRACE
        with open(os.path.join(scratch, _OUTPUT), "wb") as output:
            child = None if _FORKS else _spawn(request, scratch, output)
            process = child.pid if child else self._fork(request, scratch, output)
        try:
            told = 0
            while (child.poll() is None if child else _is_running(process)) and time.monotonic() < deadline:
                if self._abandoned.wait(0.01):
                    break
                if (updates := _progress_in(scratch)) > told:
                    pickle.dump(told := updates, answers)
                    answers.flush()
        finally:
            _kill(process, child)
        try:
            with open(os.path.join(scratch, RESULT), "rb") as stream:
                trial: Trial = pickle.load(stream)
            return trial
        except (OSError, EOFError, pickle.UnpicklingError):
            return Trial("timeout" if time.monotonic() >= deadline else "lost", _last_words(scratch))

    def _fork(self, request: Request, scratch: str, output: IO[bytes]) -> int:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # our one other thread only waits for input
            process = os.fork()
        if process:
            return process
        try:
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.close(self._input)
            os.close(self._output)
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
            _run_here(request, scratch)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(1)


def _spawn(request: Request, scratch: str, output: IO[bytes]) -> subprocess.Popen[bytes]:
    path = os.path.join(scratch, "request.pickle")
    with open(path, "wb") as stream:
        pickle.dump(request, stream)
    command = [sys.executable, "-m", "gradwhy.repair.server", path]
    return subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True, pass_fds=request.piped or ())


def _progress_in(scratch: str) -> int:
    try:
        with open(os.path.join(scratch, PROGRESS), "rb") as stream:
            return int(stream.read())
    except (OSError, ValueError):
        return 0


def _is_running(process: int) -> bool:
    """Whether a process still runs. It is not reaped, or its number could be reused before we kill its group."""
    return os.waitid(os.P_PID, process, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None


def _adopt_orphans() -> None:
    """Make the processes that leave the trial's group our children, where we can find them."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _kill(process: int, child: subprocess.Popen[bytes] | None) -> None:
    if os.name == "nt":
        if child and child.poll() is None:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process)], capture_output=True, check=False)
    else:
        with contextlib.suppress(OSError):
            os.killpg(process, signal.SIGKILL)
    if child:
        child.wait()
        return
    remaining = [process]
    while remaining:
        for orphan in remaining:
            with contextlib.suppress(OSError):
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)
        remaining = _children()


def _children() -> list[int]:
    found = []
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError), open(path, "rb") as stream:
            number, _, rest = stream.read().partition(b" ")
            if rest.rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                found.append(int(number))
    return found


def _last_words(scratch: str) -> str:
    with open(os.path.join(scratch, _OUTPUT), "rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - 300))
        return stream.read().decode(errors="replace").strip().rpartition("\n")[2]


if __name__ == "__main__":
    if sys.argv[1:]:  # one trial, where the server cannot fork
        with open(sys.argv[1], "rb") as _stream:
            _request = pickle.load(_stream)
        _run_here(_request, os.path.dirname(sys.argv[1]))
    with contextlib.suppress(BrokenPipeError):
        Server().main()
    os._exit(0)
