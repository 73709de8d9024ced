"""Run programs: in forks of a server that has imported torch once, or in a real interpreter."""

import functools
import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support import fork_server, internals

_TESTS = Path(__file__).parent.parent
_STYLE = ("COLUMNS", "FORCE_COLOR", "NO_COLOR")
_servers = {}


@dataclass
class Done:
    status: int
    out: str
    err: str


def environment(env=None):
    """Ours with `env` over it. A `PYTHONPATH` is joined to ours, which may be how gradwhy is found."""
    env = env or {}
    inherited = {key: value for key, value in os.environ.items() if key not in _STYLE and not key.startswith("PYTEST_")}
    chosen = inherited | {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1", "GRADWHY_DEBUG": "1"} | env
    if "PYTHONPATH" in env and "PYTHONPATH" in inherited:
        chosen["PYTHONPATH"] += os.pathsep + inherited["PYTHONPATH"]
    return chosen


def spawned(folder, *words, env=None):
    """`python WORDS` in a real interpreter: for imports, start-up, exit, and whatever else a fork cannot show."""
    done = subprocess.run(
        [sys.executable, *map(str, words)],
        cwd=folder,
        env=environment(env),
        input="",
        capture_output=True,
        text=True,
        timeout=fork_server.PATIENCE,
    )
    return Done(done.returncode, done.stdout, done.stderr)


def forked(folder, function, *arguments, env=None, preload=()):
    """Call a module's function in a fork. `preload` names modules for its server to import first."""
    if preload not in _servers:
        command = [sys.executable, "-m", fork_server.__name__, *preload]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        _servers[preload] = subprocess.Popen(command, cwd=_TESTS, env=environment(), **pipes)
    server = _servers[preload]
    with tempfile.TemporaryDirectory() as scratch:
        out, err = Path(scratch, "out"), Path(scratch, "err")
        call = pickle.dumps(functools.partial(function, *arguments))
        try:
            pickle.dump((call, os.path.abspath(folder), env or {}, str(out), str(err)), server.stdin)
            server.stdin.flush()
            status = pickle.load(server.stdout)
        except BaseException:  # its next answer would belong to this request
            _servers.pop(preload).kill()
            raise
        return Done(status, out.read_bytes().decode(errors="surrogateescape"), err.read_bytes().decode())


def stop_servers():
    while _servers:
        _servers.popitem()[1].communicate()


def python(folder, *words, env=None, preload=()):
    """`python SCRIPT ...` or `python -m MODULE ...`, in a fork."""
    if not hasattr(os, "fork"):
        return spawned(folder, *words, env=env)
    return forked(folder, fork_server.run_as_main, *map(str, words), env=env, preload=preload)


def gradwhy(folder, *words, env=None, preload=()):
    """`gradwhy WORDS`, in a fork."""
    if not hasattr(os, "fork"):
        return spawned(folder, "-m", "gradwhy", *words, env=env)
    return forked(folder, internals.main, *words, env=env, preload=preload)
