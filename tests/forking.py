"""Run programs in children of this process, which has paid for importing torch once."""

import atexit
import gc
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
from dataclasses import dataclass

import torch
import torch._dynamo  # the first optimizer imports it, which takes seconds

from gradwhy.hosts import cli
from gradwhy.repair import runner, server
from gradwhy.report import text

torch.set_num_threads(1)


@dataclass
class Done:
    status: int
    out: str
    err: str


def spawned(folder, *words, env=None, timeout=180):
    """A real interpreter, for what a fork cannot show."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1", **(env or {})}
    done = subprocess.run(
        [sys.executable, *map(str, words)],
        cwd=folder,
        env=environment,
        input="",
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    return Done(done.returncode, done.stdout, done.stderr)


def forked(folder, action, env=None):
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        gc.freeze()  # or the child's collector copies every page of this process
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
        if not child:
            _in_child(folder, action, out, err, env or {})
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        out.seek(0), err.seek(0)
        return Done(status, out.read().decode(errors="surrogateescape"), err.read().decode())


def _in_child(folder, action, out, err, env):
    status = 1
    try:
        signal.alarm(170)
        atexit._clear()
        os.chdir(folder)
        text._START = os.getcwd()
        for name in ("COLUMNS", "FORCE_COLOR", "NO_COLOR"):
            os.environ.pop(name, None)
        os.environ.update({"GRADWHY_DEBUG": "1", **env})
        os.dup2(out.fileno(), 1), os.dup2(err.fileno(), 2)
        sys.stdout, sys.stderr = (open(number, "w", closefd=False, encoding="utf-8") for number in (1, 2))
        sys.excepthook, threading.excepthook = sys.__excepthook__, threading.__excepthook__
        sys.dont_write_bytecode = True
        warnings.resetwarnings()
        warnings.simplefilter("ignore")
        status = action() or 0
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush(), sys.stderr.flush()
        os._exit(status)


def gradwhy(folder, *words, env=None):
    if not hasattr(os, "fork"):
        return spawned(folder, "-m", "gradwhy", *words, env=env)

    def action():
        runner.start_server = server_starter()
        return cli.main(list(words))

    return forked(folder, action, env)


def server_starter():
    return ForkedServer if sys.platform == "linux" else runner.start_server


class ForkedServer:
    """The real server of trials, without another import of torch."""

    def __init__(self):
        requests, answers = os.pipe(), os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.dup2(requests[0], 0), os.dup2(answers[1], 1)
                for descriptor in (*requests, *answers):
                    os.close(descriptor)
                server.Server().main()
            finally:
                os._exit(0)
        os.close(requests[0]), os.close(answers[1])
        self.stdin, self.stdout = open(requests[1], "wb"), open(answers[0], "rb")

    def wait(self):
        os.waitpid(self.pid, 0)


def plain(folder, script="train.py"):
    if not hasattr(os, "fork"):
        return spawned(folder, script)

    def action():
        sys.path[0], sys.argv[:] = os.getcwd(), [script]
        runpy.run_path(script, run_name="__main__")

    return forked(folder, action)
