import json
import textwrap

import forking
import labelled
import pytest

PRELUDE = """\
import torch
from torch import nn
torch.manual_seed(0)
"""


def pytest_collection_modifyitems(items):
    """The frameworks make this process large, and every later fork slow."""
    items.sort(key=lambda item: item.path.name == "test_frameworks.py")


class Project:
    """A folder with a `train.py` in it."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, source, name="train.py", prelude=PRELUDE):
        (self.folder / name).write_text(prelude + textwrap.dedent(source), encoding="utf-8")
        return self

    def read(self, name="train.py"):
        return (self.folder / name).read_text(encoding="utf-8")

    def line(self, marker="# to blame", name="train.py"):
        return next(at for at, text in enumerate(self.read(name).splitlines(), 1) if marker in text)

    def gradwhy(self, *words, env=None):
        return forking.gradwhy(self.folder, *words, env=env)

    def python(self, *words, **options):
        return forking.spawned(self.folder, *words, **options)

    def report(self, verb="run", *options, target="train.py", env=None):
        done = self.gradwhy(verb, "--json", "report.json", *options, target, env=env)
        assert "bug in gradwhy" not in done.err, done.err
        done.document = json.loads(self.read("report.json"))
        done.findings = done.document["findings"]
        done.places = [(finding["rule"], finding["cause"]["line"]) for finding in done.findings]
        return done


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def case(project):
    """Stage a labelled program as the project's `train.py`."""

    def stage(name, program="bug.py"):
        labelled.stage(labelled.CASES / name / program, project.folder)
        return project

    return stage
