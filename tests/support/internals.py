"""Every use of gradwhy's private modules, except by the unit tests and those of what it assumes about torch.

Each function imports what it needs, so that a module that moves breaks only the tests that depend on it.
"""

import importlib
import os
import pkgutil
import platform
import re
import sys

# Statements for a watched program, after which the recorder's next inspection raises a TypeError.
BREAK_THE_RECORDER = "import gradwhy.observe.walks\ngradwhy.observe.walks.Walk.add = None\n"
# These make it treat the CPU as a device for which each wait takes `wait` seconds. `late` lists the losses that were
# fetched without one, and `waits` the clock's readings, two for each.
READ_AS_ON_AN_ACCELERATOR = """
from gradwhy.hooks import transfers
from gradwhy.monitor.finite import lag
late, waits = [], []
class Mark:
    def __init__(self, device):
        pass
    def synchronize(self):
        late.append(self)
assert callable(transfers.runs_apart) and callable(transfers.mark_on) and callable(lag.perf_counter)
transfers.runs_apart, transfers.mark_on = lambda tensor: True, Mark
lag.perf_counter = lambda: waits.append(len(waits) * {wait}) or waits[-1]
"""
_HOSTS_OWN = ("pytest", "IPython")
# A server that prints in each analysis, and at its end tells whether torch was loaded.
TALKATIVE_SERVER = """
import atexit, sys
from gradwhy.engine.proving import Prover
from gradwhy.hosts.cli import main
follow = Prover.follow
Prover.follow = lambda *arguments: print("followed") or follow(*arguments)
atexit.register(lambda: print("torch" in sys.modules))
sys.exit(main(["server", "--stdio", "--clientProcessId=1"]))
"""
# A server whose first analysis never ends.
STUCK_SERVER = """
import os, sys
from gradwhy.engine.proving import Prover
from gradwhy.hosts.cli import main
def spin(*arguments, follow=Prover.follow):
    Prover.follow = follow
    os.write(2, b"spinning\\n")
    while True:
        len("")
Prover.follow = spin
sys.exit(main(["server"]))
"""


def preload():
    """Import all of gradwhy, except what would bring in a host."""
    import gradwhy

    sys.modules.update(dict.fromkeys(_HOSTS_OWN))
    for module in pkgutil.walk_packages(gradwhy.__path__, "gradwhy."):
        try:
            if not module.name.endswith(".__main__"):
                importlib.import_module(module.name)
        except ModuleNotFoundError as error:
            if (error.name or "gradwhy").startswith("gradwhy"):
                raise
    for name in _HOSTS_OWN:
        del sys.modules[name]


def start_here():
    """As if gradwhy had been imported in the working folder."""
    from gradwhy.report import text

    text._START = os.getcwd()


class _ForkedServer:
    """The real server of trials, without another import of torch."""

    def __init__(self, inherited=()):
        from gradwhy.repair.server import Server

        requests, answers = os.pipe(), os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.dup2(requests[0], 0), os.dup2(answers[1], 1)
                for descriptor in (*requests, *answers):
                    os.close(descriptor)
                Server().main()
            finally:
                os._exit(0)
        os.close(requests[0]), os.close(answers[1])
        self.stdin, self.stdout = open(requests[1], "wb"), open(answers[0], "rb")

    def wait(self):
        os.waitpid(self.pid, 0)


def main(*words):
    """The command line. Call it only in a fork."""
    from gradwhy.hosts import cli
    from gradwhy.repair import runner

    if sys.platform == "linux":
        runner.start_server = _ForkedServer
    return cli.main(list(words))


def main_with_one_repair(path, edits, *words):
    """The command line, with one repair of (start, end, text) edits in place of gradwhy's own."""
    from gradwhy.model.repairs import Candidate, Edit
    from gradwhy.repair import search

    unused = [Candidate("own", "an edit", "", [Edit(path, *edit) for edit in edits])]
    assert callable(search.candidates)
    search.candidates = lambda *_: [unused.pop()] if unused else []
    return main(*words)


def main_with_a_broken_idea(*words):
    """The command line, with a bug in the idea that comes first for a carried state."""
    from gradwhy.edits import truncate

    assert callable(truncate._slips_mended)
    truncate._slips_mended = lambda *_: (1 / zero for zero in [0])
    return main(*words)


def prepare_write(path, old, new):
    """Get ready to replace a file's text as `fix --apply` does. Returns the function that writes."""
    from gradwhy.repair import patches

    pending = patches.changes({str(path): old}, {str(path): new})
    return lambda: patches.write(pending)


def usage_error():
    from gradwhy.model.errors import UsageError

    return UsageError


def rule_names():
    from gradwhy.rules import registry

    return list(registry.NAMES)


def has_landlock():
    from gradwhy.sandbox import kernel

    try:
        return sys.platform == "linux" and kernel.call(444, None, 0, 1) >= 3
    except OSError:
        return False


def can_supervise():
    release = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    return sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64") and release >= (5, 9)


# Statements for a watched program, after which no file has a syntax tree, or none may be followed backwards.
HIDE_THE_SYNTAX = (
    "import ast, gradwhy.source.files as files\nfiles.SourceFile.parse = lambda file: ast.Module([], [])\n"
)
FORBID_FOLLOWING_THE_SOURCE = "import gradwhy.source.resolver.backwards as backwards\nbackwards.origins_of = None\n"
