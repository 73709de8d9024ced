"""Our output never lands in a file that the program did not mean as its standard error."""

import json
import os
import subprocess
import sys

import pytest
from support import forking, internals
from support.programs import FINITE, LOOP, NET, REPAIR, SILENT

pytestmark = pytest.mark.skipif(os.name != "posix", reason="closes descriptors as POSIX does")

FINDING, CLOSING = "warning[needless-retain]", "gradwhy: 1 warning"
OPEN = "files = [open(f'data{at}', 'w') for at in range(8)]"
CLOSINGS = {
    "closed": f"os.close(2); {OPEN}",
    "all closed": f"os.closerange(0, 256); {OPEN}",
    "opened by native code": "os.close(2); ctypes.CDLL(None).creat(b'data0', 0o644)",
    "redirected, then closed": f"os.dup2(os.open('log', os.O_WRONLY | os.O_CREAT), 2); os.close(2); {OPEN}",
    "behind a wrapper": f"sys.stderr = Wrapper(sys.stderr); os.close(2); {OPEN}",
    "replaced, then all closed": f"sys.stderr = open('log', 'w'); os.closerange(0, 256); {OPEN}",
}
TOOLS = """
import ctypes, io, os, sys
import gradwhy
class Wrapper:
    def __init__(self, stream):
        self.write, self.flush = stream.write, stream.flush
"""


def data_in(project):
    files = list(project.folder.glob("data*"))
    assert files
    return "".join(file.read_text() for file in files)


def with_closed(project, descriptors, *words):
    return subprocess.run(
        [sys.executable, "-m", "gradwhy", *words],
        cwd=project.folder,
        env=forking.environment(),
        capture_output=True,
        text=True,
        timeout=180,
        preexec_fn=lambda: [os.close(descriptor) for descriptor in descriptors],
    )


@pytest.mark.parametrize("how", CLOSINGS)
def test_the_next_file_stays_the_programs(project, how):
    done = project.write(f"{TOOLS}{SILENT}{CLOSINGS[how]}\ntrain()").report()
    assert (done.status, data_in(project), len(done.findings)) == (0, "", 1)


@pytest.mark.parametrize("how", ["closed", "all closed", "opened by native code"])
def test_the_same_with_pythons_own_stream(project, how):
    done = project.write(f"{TOOLS}{CLOSINGS[how]}", prelude="").spawn("-m", "gradwhy", "run", "train.py")
    assert (done.status, data_in(project)) == (0, "")


@pytest.mark.parametrize("how", CLOSINGS)
def test_the_same_in_a_watched_block(project, how):
    project.write(f"{TOOLS}{SILENT}with gradwhy.watch() as w:\n    {CLOSINGS[how]}\n    train()\nassert w.findings")
    assert (project.python("train.py").status, data_in(project)) == (0, "")


@pytest.mark.parametrize("how", ["closed", "behind a wrapper"])
def test_the_same_before_a_watched_block(project, how):
    project.write(f"{TOOLS}{SILENT}{CLOSINGS[how]}\nwith gradwhy.watch() as w:\n    train()\nassert w.findings")
    assert (project.python("train.py").status, data_in(project)) == (0, "")


def test_the_same_in_a_worker(project):
    start = "torch.multiprocessing.start_processes(work, start_method='fork')"
    project.write(f"{TOOLS}{SILENT}def work(rank):\n    {CLOSINGS['closed']}\n    train()\n{start}")
    done = project.report()
    assert (done.status, data_in(project), CLOSING in done.err) == (0, "", True)


def test_the_same_for_a_bug_of_ours(project):
    project.write(f"{TOOLS}{NET}{internals.BREAK_THE_RECORDER}{CLOSINGS['closed']}{LOOP}")
    assert (project.gradwhy("run", "train.py").status, data_in(project)) == (0, "")


def test_the_same_for_a_report_to_standard_output(project):
    done = project.write(f"{TOOLS}{SILENT}os.close(1); {OPEN}\ntrain()").gradwhy(
        "run", "--json=/dev/stdout", "train.py"
    )
    assert (done.status, data_in(project)) == (0, "")
    assert "cannot write the --json report to /dev/stdout: that descriptor was closed" in done.err


@pytest.mark.parametrize(
    "redirection",
    [
        "log = os.open('log', os.O_WRONLY | os.O_CREAT); os.dup2(log, 2); os.close(log)",
        "os.close(2); sys.stderr = open('log', 'w')",
    ],
    ids=["dup2", "reopened"],
)
def test_a_log_that_is_meant_as_standard_error_gets_everything(project, redirection):
    done = project.write(f"{TOOLS}{SILENT}{redirection}\ntrain()").report()
    assert done.err == "" and FINDING in project.read("log") and CLOSING in project.read("log")


def test_a_finding_waits_until_standard_error_is_back(project):
    done = project.write(f"{TOOLS}{SILENT}kept = os.dup(2); os.close(2); {OPEN}\ntrain()\nos.dup2(kept, 2)").report()
    assert data_in(project) == "" and done.err.count(FINDING) == done.err.count(CLOSING) == 1


@pytest.mark.parametrize(
    "change", ["sys.stderr.close()", "sys.stderr = io.TextIOWrapper(sys.stderr.detach())", "sys.stderr = None"]
)
def test_the_closing_line_outlives_the_stream(project, change):
    done = project.write(f"import io, sys\n{change}", prelude="").spawn("-m", "gradwhy", "run", "train.py")
    assert (done.status, done.err.count("could not be checked: no backward pass")) == (0, 1)


@pytest.mark.parametrize("closed", [[2], [0, 1, 2]], ids=str)
def test_a_program_that_starts_without_standard_error(project, closed):
    project.write(OPEN, prelude="")
    done = with_closed(project, closed, "run", "--json", "out.json", "train.py")
    assert (done.returncode, done.stdout, data_in(project)) == (0, "", "")
    assert json.loads(project.read("out.json"))["findings"] == []
    done = with_closed(project, closed, "run", "absent.py")
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.slow
def test_fix_without_any_standard_descriptor(project):
    done = with_closed(project.write(FINITE), [0, 1, 2], "fix", "--apply", "train.py")
    assert done.returncode == 0 and REPAIR in project.read()


def test_no_descriptor_is_kept(project):
    project.write("import os\nprint(os.listdir('/dev/fd'), os.pipe())", prelude="")
    assert project.spawn("-m", "gradwhy", "run", "train.py").out == project.spawn("train.py").out != ""


def test_a_reader_that_has_left_does_not_change_the_status(project):
    project.write("", prelude="")
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "gradwhy", "run", "train.py"]
    status = subprocess.call(command, cwd=project.folder, env=forking.environment(), stderr=writing)
    os.close(writing)
    assert status == 0
