"""After `fix`, also one that is interrupted or killed, every file is what it was and no process is left."""

import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from support import forking
from support.programs import FINITE, LOOP, NET, RECURRENT, REPAIR
from support.projects import snapshot
from support.speed import slow_except
from support.systems import gradwhy_on

WRITES = """
import os, pathlib, shutil, sqlite3, subprocess, sys, tempfile
import h5py, numpy
from safetensors.torch import load_file, save_file
assert os.environ["WANDB_MODE"] == "disabled"
for root in (".", os.environ["OUTSIDE"]):
    at = lambda name: os.path.join(root, name)
    assert open(at("log.txt")).read() == "old\\n", "each trial starts from the same files"
    with open(at("log.txt"), "a") as log:
        log.write("new\\n")
    assert pathlib.Path(at("log.txt")).read_text() == "old\\nnew\\n"
    shutil.rmtree(at("runs"))
    assert "runs" not in os.listdir(root)
    os.makedirs(at("runs/deep"))
    torch.save(torch.ones(2), at("runs/deep/model.pt"))
    os.replace(at("runs/deep/model.pt"), at("model.pt"))
    assert torch.load(at("model.pt"), weights_only=True).sum() == 2
    numpy.save(at("array.npy"), numpy.arange(3))
    mapped = numpy.load(at("array.npy"), mmap_mode="r+")
    mapped[0] = 7
    mapped.flush()
    assert numpy.load(at("array.npy"))[0] == 7
    numpy.savetxt(at("array.txt"), numpy.arange(3))
    assert numpy.loadtxt(at("array.txt")).sum() == 3
    with h5py.File(at("data.h5"), "a") as store:
        store["x"] = [1, 2]
    with h5py.File(at("data.h5")) as store:
        assert store["x"][1] == 2
    save_file({"w": torch.ones(1)}, at("model.safetensors"))
    assert load_file(at("model.safetensors"))["w"] == 1
    with sqlite3.connect(at("runs.db")) as database:
        database.execute("create table runs (loss)")
    shutil.copy(at("log.txt"), at("copy.txt"))
    os.chmod(at("model.pt"), 0o600)
    os.remove(at("log.txt"))
    subprocess.run([sys.executable, "-c", "import sys; open(sys.argv[1], 'w').write('child')", at("child.txt")])
    assert open(at("child.txt")).read() == "child"
    assert bool(os.system("rm -rf " + at("keep"))) == os.path.exists(at("keep"))
tempfile.mkdtemp()
"""


@pytest.fixture
def world(project, tmp_path_factory):
    outside, temporary = tmp_path_factory.mktemp("outside"), tmp_path_factory.mktemp("temporary")
    for root in (project.folder, outside):
        for name in ("log.txt", "model.pt", "runs/first/events", "keep/data"):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text("old\n")
    project.env = {"OUTSIDE": str(outside), "TMPDIR": str(temporary), "PYTHONDONTWRITEBYTECODE": ""}
    # Importing torch's compiler makes this folder, which is among the temporary files by default.
    project.env["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path_factory.mktemp("inductor"))
    project.snapshot = lambda: snapshot(project.folder, outside, temporary)
    return project


@pytest.mark.parametrize("system", ["this", "neither"])
def test_trials_read_back_their_writes_and_leave_no_trace(world, system):
    world.write("", "helper.py").write("import helper\n" + WRITES + FINITE)
    before = world.snapshot()
    if system == "this":
        done = world.spawn("-m", "gradwhy", "fix", "train.py", env=world.env)
    else:
        done = gradwhy_on(system, world, "fix", "train.py", env=world.env)
        assert "trials do not allow running `rm -rf" in done.err
    assert (done.status, "+" + REPAIR in done.out) == (0, True), done.err
    assert world.snapshot() == before


def test_dataloader_workers_are_contained(world):
    world.write(
        """
class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 30
    def __getitem__(self, at):
        open(f"cache-{at}", "w").close()
        return torch.ones(1)
"""
        + RECURRENT.format(steps="torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context='fork')")
    )
    before = world.snapshot()
    done = world.gradwhy("fix", "train.py")
    assert (done.status, world.snapshot()) == (0, before), done.err


SHARES_FILES = Path(importlib.util.find_spec("torch").origin).parent / "bin" / "torch_shm_manager"
SOCKETS = """
import multiprocessing.connection, os, socket, tempfile
{setting}
torch.multiprocessing.set_sharing_strategy("file_system")
multiprocessing.connection.Listener().close()
socket.socket(socket.AF_UNIX).bind(os.path.join(tempfile.mkdtemp(), "own"))
assert open(os.path.join(os.environ["TMPDIR"], "notes.txt")).read() == "old"
for folder in (tempfile.gettempdir(), os.environ["TMPDIR"]):
    open(os.path.join(folder, "notes.txt"), "w").close()
rows = torch.utils.data.DataLoader(torch.ones(30), num_workers=1, multiprocessing_context="fork")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="knows Linux's limit for the path of a socket")
@pytest.mark.skipif(not os.access(SHARES_FILES, os.X_OK), reason="this build of torch cannot run its manager")
@pytest.mark.parametrize(("verb", "setting"), [("fix", ""), ("map", "os.environ['TMPDIR'] = os.environ['OWN']")])
def test_the_longest_temporary_folder_that_torch_can_use(project, verb, setting):
    project.write(SOCKETS.format(setting=setting) + RECURRENT.format(steps="rows"))
    if verb == "map":
        project.write(project.read() + REPAIR, prelude="")
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        folder = Path((parent + "/").ljust(107 - len("/torch-shm-dir-XXXXXX/manager.sock"), "x"))
        folder.mkdir()
        (folder / "notes.txt").write_text("old")
        env = dict.fromkeys(("TMPDIR", "OWN"), str(folder))
        before = snapshot(folder)
        done = project.gradwhy(verb, "train.py", env=env)
        assert (done.status, snapshot(folder)) == (0, before), done.err
        assert not [link for link in Path("/tmp").glob("gradwhy-*") if os.path.realpath(link).startswith(parent)]


def test_a_program_that_clears_its_temporary_folder(world):
    (Path(world.env["TMPDIR"]) / "cache").mkdir()
    (Path(world.env["TMPDIR"]) / "cache/rows").write_text("old")
    clears = """
import os, pathlib, shutil, tempfile
for folder in (os.environ["TMPDIR"], tempfile.gettempdir()):
    assert "cache" in os.listdir(folder)
    for path in filter(os.path.isdir, pathlib.Path(folder).iterdir()):
        shutil.rmtree(path)
    assert "cache" not in os.listdir(folder)
tempfile.mkdtemp()
"""
    before = world.write(clears + NET + LOOP).snapshot()
    done = world.gradwhy("map", "train.py", env=world.env)
    assert (done.status, world.snapshot()) == (0, before), done.err


def test_a_data_set_is_read_in_place(world):
    inode = (world.folder / "keep/data").stat().st_ino
    world.write(f"import os\nassert os.fstat(os.open('keep/data', 0)).st_ino == {inode}\n" + FINITE)
    assert world.gradwhy("fix", "train.py").status == 0


def is_alive(process):
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.skipif(sys.platform != "linux", reason="follows processes that leave their group")
@pytest.mark.parametrize("how", slow_except(["SIGINT", "SIGKILL"], ["SIGINT"]))
def test_a_stopped_fix_leaves_nothing(world, how):
    world.write("""
        import os, subprocess, sys, tempfile, time
        open("log.txt", "w").write("lost")
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"], start_new_session=True)
        os.mkdir(os.path.join(tempfile.mkdtemp(), f"running-{os.getpid()}-{child.pid}"))
        time.sleep(300)
    """)
    before = world.snapshot()
    command = [sys.executable, "-m", "gradwhy", "fix", "--apply", "train.py"]
    fix = subprocess.Popen(
        command,
        cwd=world.folder,
        env=forking.environment(world.env),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    marks = []
    while not marks and fix.poll() is None:
        time.sleep(0.1)
        marks = [name for _, names, _ in os.walk(world.env["TMPDIR"]) for name in names if name.startswith("running-")]
    fix.send_signal(getattr(signal, how))
    fix.communicate(timeout=60)  # the pipe closes when the server has cleaned up and gone
    assert fix.returncode == {"SIGINT": 130, "SIGKILL": -signal.SIGKILL}[how]
    assert not any(is_alive(int(number)) for number in marks[0].split("-")[1:])
    assert world.snapshot() == before
