import compileall
from pathlib import Path

import pytest

import gradwhy

pytest.register_assert_rewrite(
    "support.maps", "support.projects", "support.runs", "support.notebook_tools", "support.repairs"
)

from support import forking, labelled  # noqa: E402
from support.projects import Project  # noqa: E402
from support.repairs import is_accepted  # noqa: E402, F401
from support.runs import Runs  # noqa: E402


def is_worker(config):
    return hasattr(config, "workerinput")


def pytest_sessionstart(session):
    """Programs under test may write no bytecode, so each real interpreter would compile gradwhy anew."""
    if not is_worker(session.config):
        compileall.compile_dir(gradwhy.__path__[0], quiet=2)


def pytest_sessionfinish():
    forking.stop_servers()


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


@pytest.fixture(scope="session")
def runs(request, tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    store = (own.parent if is_worker(request.config) else own) / "runs"
    store.mkdir(exist_ok=True)
    return Runs(store)


@pytest.fixture
def staged(project):
    """Stage a file of `programs/` as the project's `train.py`."""

    def stage(name):
        return project.write((Path(__file__).parent / "programs" / f"{name}.py").read_text(), prelude="")

    return stage
