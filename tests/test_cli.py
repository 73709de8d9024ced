import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.programs import CARRIED, LOOP, NEEDLESS, NET

import gradwhy

ROOT = Path(__file__).parent.parent
PRINTS_ITS_LIBRARIES = """
import atexit, sys
loaded = lambda: {name.partition(".")[0] for name in sys.modules if not name.startswith("_")}
atexit.register(lambda: print(*loaded() - sys.stdlib_module_names))
"""


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "absent.py"], "absent.py: no such file"),
        (["run", "-m", "absent"], "no module named `absent`"),
        (["run"], "name the program"),
        (["run", "--json", "absent/out.json", "train.py"], "its folder does not exist"),
        (["run", "--json", ".", "train.py"], "it is a folder"),
        (["run", "--json", "train.py", "train.py"], "source file"),
        (["run", "--steps", "0", "train.py"], "not a positive whole number"),
        (["run", "--ignore", "held-grap", "train.py"], "did you mean `held-graph`?"),
        (["server", "--tcp"], "unrecognized arguments: --tcp"),
        (["explain", "carried"], "did you mean `carried-state`?"),
    ],
)
def test_wrong_call_gets_one_line_and_runs_nothing(words, cause, project):
    done = project.write("print('ran')").gradwhy(*words)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert cause in done.err


def test_old_torch_is_refused(project):
    (project.folder / "old/torch").mkdir(parents=True)
    project.write("", "old/torch/__init__.py", prelude="").write(
        "__version__ = '2.3.1+cpu'", "old/torch/version.py", prelude=""
    )
    done = project.write("").spawn("-m", "gradwhy", "run", "train.py", env={"PYTHONPATH": "old"})
    assert (done.status, done.err) == (2, "gradwhy: torch 2.3.1+cpu is too old; gradwhy needs torch 2.4 or newer\n")


def test_version_and_help(project):
    assert project.gradwhy("--version").out == f"gradwhy {gradwhy.__version__}\n"
    assert "--strict" in project.gradwhy("run", "--help").out


def test_strict_fails_only_with_findings(project):
    assert project.write(NET + LOOP).gradwhy("run", "--strict", "train.py").status == 0
    assert project.write(NEEDLESS).gradwhy("run", "train.py").status == 0
    assert project.gradwhy("run", "--strict", "train.py").status == 1


def test_healthy_run_says_what_was_checked_and_loads_little(project):
    project.write(NET + LOOP + PRINTS_ITS_LIBRARIES)
    done, alone = project.spawn("-m", "gradwhy", "run", "train.py"), project.spawn("train.py")
    assert done.err.startswith("gradwhy: no faults found in 20 steps (20 inspected): ") and done.err.count("\n") == 1
    assert set(done.out.split()) ^ set(alone.out.split()) == {"gradwhy"}


def test_colour_only_where_wanted(project):
    project.write(NEEDLESS)
    assert "\x1b" not in project.gradwhy("run", "train.py").err
    assert "\x1b[" in project.gradwhy("run", "train.py", env={"FORCE_COLOR": "1"}).err
    assert "\x1b" not in project.gradwhy("run", "train.py", env={"FORCE_COLOR": "1", "NO_COLOR": "1"}).err


def test_narrow_terminal(project):
    report = project.write(CARRIED).gradwhy("run", "train.py", env={"COLUMNS": "44"}).err.partition("\n\n")[2]
    assert "carried-state" in report
    assert max(map(len, report.splitlines())) <= 44


def test_control_characters_never_reach_the_terminal(project):
    done = project.write(NEEDLESS.replace("to blame", "\x1b[2J \u202e é")).gradwhy("run", "train.py")
    assert "\\x1b[2J \\u202e é" in done.err and "\x1b" not in done.err


def test_report_path_survives_a_change_of_directory(project):
    (project.folder / "elsewhere").mkdir()
    done = project.write("import os\nos.chdir('elsewhere')\n" + NEEDLESS).report()
    assert done.findings[0]["cause"]["file"] == "train.py"


def test_closed_pipe_is_no_error():
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run([sys.executable, "-m", "gradwhy", "explain"], stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.slow
def test_wheel_runs_outside_the_checkout(project):
    built = project.spawn("-m", "pip", "install", "--quiet", "--no-deps", "--target", "site-packages", ROOT)
    assert built.status == 0, built.err
    installed = {"PYTHONPATH": str(project.folder / "site-packages")}
    project.write("import gradwhy\nprint(gradwhy.__file__)\n" + CARRIED)
    done = project.spawn("-m", "gradwhy", "run", "train.py", env=installed)
    assert done.out.startswith(installed["PYTHONPATH"]) and "error[carried-state]" in done.err
    assert project.spawn("-m", "gradwhy", "explain", "held-graph", env=installed).out.startswith("# held-graph")
