"""The hook, through pre-commit itself."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.notebook_tools import saved
from support.programs import FINITE

ROOT = Path(__file__).parent.parent
GIT = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
pytestmark = pytest.mark.skipif(os.name == "nt" or not shutil.which("git"), reason="needs git and symbolic links")


def run(*command, folder=None, env=None):
    ours = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "GIT_"))}
    return subprocess.run(command, cwd=folder, env=ours | (env or {}), capture_output=True, text=True)


def python_of(*minors):
    """A real interpreter of one of these versions, from the path or from pyenv."""
    root = Path(run("pyenv", "root").stdout.strip()) if shutil.which("pyenv") else None
    for minor in minors:
        kept = root.glob(f"versions/3.{minor}.*/bin/python3") if root else ()
        for name in filter(None, (*kept, shutil.which(f"python3.{minor}"))):
            if found := run(name, "-c", "import sys; print(sys.executable)").stdout.strip():
                return found
    pytest.skip(f"there is no Python 3.{minors[0]} on the path or in pyenv")


def path_with(folder, **programs):
    (folder / "bin").mkdir()
    for name, program in {"git": shutil.which("git"), **programs}.items():
        (folder / "bin" / name).symlink_to(program)
    return {"PATH": str(folder / "bin")}


@pytest.fixture(scope="module")
def hooks(tmp_path_factory):
    """A repository with the hook, as it is in the working tree."""
    folder = tmp_path_factory.mktemp("hooks")
    for name in ("hooks", "src"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / ".pre-commit-hooks.yaml", folder)
    for words in (["init"], ["add", "."], ["commit", "-m", "hook"]):
        run(*GIT, *words, folder=folder).check_returncode()
    return folder


@pytest.fixture
def pre_commit(project, hooks):
    revision = run("git", "rev-parse", "HEAD", folder=hooks).stdout.strip()
    config = f"repos:\n- repo: {hooks}\n  rev: '{revision}'\n  hooks:\n  - id: gradwhy\n"
    project.write(config, ".pre-commit-config.yaml", "")
    run("git", "init", folder=project.folder)

    def on(file, python3):
        home = {"PRE_COMMIT_HOME": str(project.folder / "home")}
        run("git", "add", file, ".pre-commit-config.yaml", folder=project.folder)
        run(sys.executable, "-m", "pre_commit", "install-hooks", folder=project.folder, env=home).check_returncode()
        env = home | path_with(project.folder, python3=python3)
        return run(sys.executable, "-m", "pre_commit", "run", "--verbose", folder=project.folder, env=env)

    return on


def test_a_commit_of_an_r_notebook_passes(project, pre_commit):
    project.write(saved(["f <- function(x) { x }"], {"language_info": {"name": "R"}}), "plots.ipynb", "")
    done = pre_commit("plots.ipynb", sys.executable)
    assert done.returncode == 0 and "skipped plots.ipynb" in done.stdout, done


def test_an_old_python3_hands_over_to_pre_commits_own(project, pre_commit):
    project.write(FINITE)
    done = pre_commit("train.py", python_of(9, 8, 7, 6))
    assert done.returncode == 1 and "error[carried-state]" in done.stdout and "exit code: 1" in done.stdout, done


@pytest.mark.parametrize("minor", [6, 9, 10])
@pytest.mark.parametrize("newer", [True, False])
def test_another_python_on_the_path_or_a_clear_refusal(project, minor, newer):
    """Python 3.10 is enough, but not for a table of settings where it has no `tomli`."""
    project.write(FINITE).write("[tool.gradwhy]\nignore = []", "pyproject.toml", "")
    others = {"python": sys.executable if sys.version_info >= (3, 11) else python_of(11, 12, 13)} if newer else {}
    env = path_with(project.folder, python3=python_of(minor), **others)
    # The shell stays as the parent, so that the hook does not find the Python of this test.
    done = run(
        shutil.which("sh"),
        "-c",
        'python3 -BS "$0" train.py; exit $?',
        ROOT / "hooks/check.py",
        folder=project.folder,
        env=env,
    )
    if newer:
        assert done.returncode == 1 and "carried-state" in done.stdout, done
    else:
        wanted = "needs `tomli`" if minor == 10 else f"needs Python 3.10 or newer, and `python3` is 3.{minor}"
        assert done.returncode == 2 and wanted in done.stderr and "Traceback" not in done.stderr, done
