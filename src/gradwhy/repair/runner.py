"""Ask the server for trials. This process never imports torch or the user's code."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gradwhy.model.errors import UsageError
from gradwhy.model.trials import Trial
from gradwhy.repair import patches
from gradwhy.repair.input import PipedInput
from gradwhy.repair.trial import Goal, Request

# With `-m`, a `queue.py` or `random.py` of the user's in the working folder would stand in for the library's.
_START = "import sys, runpy; sys.path[0] = {!r}; runpy.run_module('gradwhy.repair.server', run_name='__main__')"


def start_server(inherited: Sequence[int] = ()) -> subprocess.Popen[bytes]:
    root = os.path.abspath(os.path.join(__file__, *[os.pardir] * 3))
    environment = {**os.environ, "PYTHONHASHSEED": "0", "MPLBACKEND": "agg", "PYTHONBREAKPOINT": "0"}
    environment.pop("PYTHONSAFEPATH", None)
    return subprocess.Popen(
        [sys.executable, "-c", _START.format(root)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        pass_fds=inherited,
        start_new_session=True,  # Ctrl-C must not stop it from cleaning up
    )


def _fill_standard_descriptors() -> None:
    """A closed one would be given to one of our pipes, and a trial would take that for its input or output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


class Runner:
    def __init__(
        self, request: Request, warn: Callable[[str], None], progress: Callable[[int], None] = lambda updates: None
    ) -> None:
        """`warn` is told, once and as the program starts, what this system cannot contain."""
        self.request, self._warn, self._progress = request, functools.cache(warn), progress
        _fill_standard_descriptors()
        request.piped = PipedInput.of_this_process()
        self.count = 0
        self._server = start_server(request.piped or ())

    def run(self, edited: Mapping[str, str] | None = None, goal: Goal | None = None) -> Trial:
        assert self._server.stdin is not None and self._server.stdout is not None
        texts = dict(edited or {})
        contents = {path: patches.encode_like(path, text) for path, text in texts.items() if os.path.isfile(path)}
        self.count += 1
        try:
            pickle.dump(replace(self.request, texts=texts, contents=contents, goal=goal), self._server.stdin)
            self._server.stdin.flush()
            while not isinstance(trial := pickle.load(self._server.stdout), Trial):
                (self._warn if isinstance(trial, str) else self._progress)(trial)
        except (EOFError, OSError):
            raise UsageError("the process that runs the trials has died; nothing was changed") from None
        self.request.seeds = self.request.seeds or trial.seeds
        return trial

    def close(self) -> None:
        for stream in (self._server.stdin, self._server.stdout):
            with contextlib.suppress(OSError):
                assert stream is not None
                stream.close()
        self._server.wait()
        if self.request.piped:
            self.request.piped.close()
