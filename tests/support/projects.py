"""A folder with programs in it, and the ways to run them."""

import json
import textwrap

from support import forking
from support.programs import PRELUDE


def snapshot(*folders):
    files = (path for folder in folders for path in folder.rglob("*"))
    return {p: p.is_file() and (p.read_bytes(), p.stat().st_mode, p.stat().st_mtime_ns) for p in files}


class Project:
    """A folder with a `train.py` in it."""

    def __init__(self, folder):
        self.folder = folder
        self.preload = ()  # libraries that are slow to import

    def write(self, source, name="train.py", prelude=PRELUDE):
        (self.folder / name).write_text(prelude + textwrap.dedent(source), encoding="utf-8")
        return self

    def read(self, name="train.py"):
        return (self.folder / name).read_text(encoding="utf-8")

    def line(self, marker="# to blame", name="train.py"):
        return next(at for at, text in enumerate(self.read(name).splitlines(), 1) if marker in text)

    def gradwhy(self, *words, env=None):
        return forking.gradwhy(self.folder, *words, env=env, preload=self.preload)

    def python(self, *words, env=None):
        """In a fork, where torch and gradwhy are imported already."""
        return forking.python(self.folder, *words, env=env, preload=self.preload)

    def spawn(self, *words, env=None):
        """In a real interpreter, which takes seconds if it imports torch."""
        return forking.spawned(self.folder, *words, env=env)

    def report(self, verb="run", *options, target="train.py", env=None):
        (self.folder / "report.json").unlink(missing_ok=True)
        done = self.gradwhy(verb, "--json", "report.json", *options, target, env=env)
        assert "bug in gradwhy" not in done.err and (self.folder / "report.json").exists(), done.err
        done.document = json.loads(self.read("report.json"))
        done.findings = done.document["findings"]
        done.places = [(finding["rule"], finding["cause"]["line"]) for finding in done.findings]
        return done
