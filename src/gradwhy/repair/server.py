"""The process that runs trials. It outlives a killed `gradwhy fix` just long enough to clean up."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import IO, NoReturn

from gradwhy import sandbox
from gradwhy.model.trials import Trial
from gradwhy.model.verdicts import concluded
from gradwhy.repair import stops
from gradwhy.repair.trial import GAPS, PROGRESS, RESULT, RepairTrial, Request

_GRACE = 10.0  # seconds for a trial that has run out of time to say what it saw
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
    from gradwhy.monitor.trial.measures import preload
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
        if sys.platform == "linux":
            sandbox.adopt_orphans()
        with open(self._output, "wb") as answers, sandbox.scratch_folder() as scratch:

            def answer(news: Trial | int | str) -> None:
                pickle.dump(news, answers)
                answers.flush()

            while (request := self._requests.get()) is not None:
                if _FORKS and not request.maps:
                    _preload()
                trial = self._run(request, scratch, answer)
                sandbox.clear(scratch)
                answer(trial)

    def _listen(self) -> None:
        stream: IO[bytes] = open(self._input, "rb", closefd=False)
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._requests.put(pickle.load(stream))
        self._abandon()

    def _abandon(self) -> None:
        self._abandoned.set()
        self._requests.put(None)

    def _run(self, request: Request, scratch: str, tell: Callable[[int | str], None]) -> Trial:
        """`tell` gets what this system cannot contain, and then the number of updates so far."""
        deadline = time.monotonic() + 2 * request.timeout + _GRACE  # the start-up has its own
        with contextlib.closing(sandbox.Supervisor(scratch, request.offline)) as supervisor:
            request = replace(request, channel=supervisor.channel)
            with open(os.path.join(scratch, _OUTPUT), "wb") as output:
                child = None if _FORKS else _spawn(request, scratch, output)
                process = child.pid if child else self._fork(request, scratch, output, supervisor)
            supervisor.started()
            try:
                gaps, told = None, 0
                is_running = True
                while is_running and time.monotonic() < deadline and not self._abandoned.is_set():
                    supervisor.serve(0.01)
                    is_running = child.poll() is None if child else _is_running(process)
                    if gaps is None and (gaps := _word_in(scratch, GAPS)):
                        tell(gaps)
                    if (updates := int(_word_in(scratch, PROGRESS) or 0)) > told:
                        tell(told := updates)
            finally:
                _kill(process, child)
        return _outcome(request, scratch, told if is_running else None)

    def _fork(self, request: Request, scratch: str, output: IO[bytes], supervisor: sandbox.Supervisor) -> int:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # our one other thread only waits for input
            process = os.fork()
        if process:
            return process
        try:
            os.setsid()
            supervisor.forked()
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
    inherited = [*(request.piped or ()), *[request.channel] * (sys.platform == "linux")]
    return subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True, pass_fds=inherited)


def _word_in(scratch: str, name: str) -> str | None:
    """What the trial has left under this name, once it is whole."""
    with contextlib.suppress(OSError), open(os.path.join(scratch, name), encoding="utf-8") as stream:
        if (text := stream.read()).endswith("\n"):
            return text[:-1]
    return None


def _outcome(request: Request, scratch: str, killed_after: int | None) -> Trial:
    """What a trial that is over has shown, with its verdict. `killed_after` counts the updates of one that hung."""
    try:
        with open(os.path.join(scratch, RESULT), "rb") as stream:
            trial: Trial = pickle.load(stream)
    except (OSError, EOFError, pickle.UnpicklingError):
        trial = Trial("lost" if killed_after is None else "timeout", _last_words(request, scratch))
        trial.summary.unchecked = [
            "the program's process ended abruptly" + f": {trial.error}" * bool(trial.error)
            if killed_after is None
            else stops.out_of_time(request.timeout, killed_after, killed_after)
        ]
    trial.refusals = [one._replace(action=request.program.masked(one.action)) for one in sandbox.refused()]
    trial.was_refused &= bool(trial.refusals)
    if trial.was_refused:
        trial.summary.unchecked.insert(0, stops.stopped_by(trial.refusals[0]))
    elif trial.ending in ("failed", "lost") and not trial.is_explained and sandbox.is_full(scratch):
        trial.summary.unchecked.insert(0, stops.full_disk(scratch))
    trial.summary = concluded(trial.summary, trial.findings)
    return trial


def _is_running(process: int) -> bool:
    """Whether a process still runs. It is not reaped, or its number could be reused before we kill its group."""
    return os.waitid(os.P_PID, process, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None


def _kill(process: int, child: subprocess.Popen[bytes] | None) -> None:
    if os.name == "nt":
        if child and child.poll() is None:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process)], capture_output=True, check=False)
    else:
        with contextlib.suppress(OSError):
            os.killpg(process, signal.SIGKILL)
    if child:
        child.wait()
    remaining = sandbox.children_of(os.getpid())
    while remaining:
        for orphan in remaining:
            with contextlib.suppress(OSError):
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)
        remaining = sandbox.children_of(os.getpid())


def _last_words(request: Request, scratch: str) -> str:
    with open(os.path.join(scratch, _OUTPUT), "rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - 2000))
        return request.program.masked(stream.read().decode(errors="replace")).strip().rpartition("\n")[2][-300:]


if __name__ == "__main__":
    if sys.argv[1:]:  # one trial, where the server cannot fork
        with open(sys.argv[1], "rb") as _stream:
            _request = pickle.load(_stream)
        _run_here(_request, os.path.dirname(sys.argv[1]))
    with contextlib.suppress(BrokenPipeError):
        Server().main()
    os._exit(0)
