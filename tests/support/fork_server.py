"""The process that programs are forked from. It holds torch and gradwhy and little else, as a fork costs by size."""

import atexit
import contextlib
import gc
import importlib
import os
import pickle
import runpy
import signal
import sys
import tempfile
import traceback
import warnings

from support import internals

PATIENCE = 180  # seconds for one program


def run_as_main(*words):
    if words[0] == "-m":
        sys.path[0], sys.argv[:] = os.getcwd(), words[1:]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.path[0], sys.argv[:] = os.path.dirname(os.path.abspath(words[0])), words
        runpy.run_path(words[0], run_name="__main__")


def _load(extras):
    import torch
    import torch._dynamo  # the first optimizer imports it, which takes seconds

    torch.set_num_threads(1)
    internals.preload()
    for name in extras:
        with contextlib.suppress(ImportError):  # the tests that need it are skipped
            importlib.import_module(name)


def _become(call, folder, env, out, err):
    status = 1
    try:
        signal.alarm(PATIENCE)
        for number, path in ((1, out), (2, err)):
            with open(path, "wb") as stream:
                os.dup2(stream.fileno(), number)
        sys.stdout, sys.stderr = (open(number, "w", closefd=False, encoding="utf-8") for number in (1, 2))
        os.environ.update(env)
        sys.dont_write_bytecode = bool(os.environ["PYTHONDONTWRITEBYTECODE"])
        tempfile.tempdir = None
        os.chdir(folder)
        internals.start_here()
        status = pickle.loads(call)() or 0
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(Exception):
            sys.stdout.flush(), sys.stderr.flush()
        os._exit(status)


def serve(extras):
    """Answer each request with the exit status of its fork, until the input ends."""
    requests, answers = open(os.dup(0), "rb"), open(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0), os.dup2(2, 1)
    gc.disable()
    _load(extras)
    atexit._clear()
    warnings.resetwarnings()
    warnings.simplefilter("ignore")
    gc.freeze()  # or each fork's collector copies every page of this process
    gc.enable()
    while requests.peek(1):
        request = pickle.load(requests)
        if not (child := os.fork()):
            requests.close(), answers.close()
            _become(*request)
        pickle.dump(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), answers)
    os._exit(0)


if __name__ == "__main__":
    serve(sys.argv[1:])
