"""The runs that several tests look at. Each is made once, whichever tests and workers ask for it."""

import hashlib
import os
import pickle
import tempfile
from importlib import metadata
from pathlib import Path

import pytest

from support import labelled
from support.projects import Project


class Runs:
    def __init__(self, store):
        self._store = store

    def watched(self, program):
        """`gradwhy run` on a labelled program, as `Project.report` returns it."""
        return self._once(f"run {labelled.name_of(program)}", lambda folder: _staged(program, folder).report())

    def watched_source(self, source):
        """The same for a program that a test gives as text."""
        name = hashlib.sha256(source.encode()).hexdigest()
        return self._once(name, lambda folder: Project(folder).write(source).report())

    def plain(self, program):
        """`python train.py`."""
        name = f"plain {labelled.name_of(program)}"
        return self._once(name, lambda folder: _staged(program, folder).python("train.py"))

    def require_its_fault(self, program):
        """Skip a test whose fault this build of torch does not have, as a pole met by rounding, or does not show."""
        if labelled.name_of(program) in labelled.BY_ROUNDING and "result nan" not in self.plain(program).out:
            pytest.skip("under plain Python it makes no NaN here")
        if labelled.name_of(program) in labelled.BY_SHAPES and metadata.version("torch").startswith("2.4."):
            pytest.skip("this torch does not show the shapes in a graph")

    def checked(self, pattern):
        """The findings of `gradwhy check`, for each program whose name fits the pattern."""
        return self._once(f"check {pattern}", lambda folder: _check(labelled.programs(pattern), folder))

    def _once(self, name, make):
        kept = self._store / name.replace("/", " ").replace("*", "")
        if not kept.exists():
            with tempfile.TemporaryDirectory(dir=self._store) as folder:
                result = Path(folder, "result")
                result.write_bytes(pickle.dumps(make(Path(folder))))
                os.replace(result, kept)  # another worker may be about to read it
        return pickle.loads(kept.read_bytes())


def _staged(program, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return Project(labelled.stage(program, folder))


def _check(programs, folder):
    found = {program: [] for program in programs}
    for at, program in enumerate(programs):
        _staged(program, folder / str(at))
    done = Project(folder).report("check", target=".")
    assert done.status in (0, 1), done.err
    assert f"in {len(list(folder.rglob('*.py')))} files" in done.err, done.err
    for finding in done.findings:
        found[programs[int(Path(finding["cause"]["file"]).parts[0])]].append(finding)
    return found
