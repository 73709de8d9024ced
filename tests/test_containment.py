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
from support import forking, internals
from support.programs import FINITE, LOOP, NET, RECURRENT, REPAIR
from support.speed import slow_except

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
    assert os.system("rm -rf " + at("keep")) != 0
tempfile.mkdtemp()
"""


def snapshot(*folders):
    files = (path for folder in folders for path in folder.rglob("*"))
    return {p: p.is_file() and (p.read_bytes(), p.stat().st_mode, p.stat().st_mtime_ns) for p in files}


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


def test_trials_read_back_their_writes_and_leave_no_trace(world):
    world.write("", "helper.py").write("import helper\n" + WRITES + FINITE)
    before = world.snapshot()
    done = world.spawn("-m", "gradwhy", "fix", "train.py", env=world.env)
    assert (done.status, "+" + REPAIR in done.out) == (0, True), done.err
    assert "trials do not allow running `rm -rf" in done.err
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


@pytest.mark.skipif(not internals.has_landlock(), reason="the kernel has no Landlock")
def test_unknown_native_code_cannot_write(world):
    world.write("import ctypes\nassert ctypes.CDLL(None).unlink(b'log.txt') == -1\n" + FINITE)
    before = world.snapshot()
    assert (world.gradwhy("fix", "train.py").status, world.snapshot()) == (0, before)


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


# Only the audit event of a connection to another machine is raised, so nothing is ever sent there.
CONNECTS = """
import socket, subprocess, sys
ANNOUNCE = "import sys; sys.audit('socket.connect', None, ('192.0.2.1', 80))"
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(("localhost", server.getsockname()[1])).close()
assert bool(subprocess.run([sys.executable, "-c", ANNOUNCE]).returncode) == ("offline" in sys.argv)
try:
    sys.audit("socket.getaddrinfo", "tracker.invalid", 443, 0, 0, 0)
except PermissionError:
    pass
"""


@pytest.mark.parametrize("verb", ["fix", "map"])
@pytest.mark.parametrize("offline", [False, True])
def test_offline_refuses_other_machines_and_allows_this_one(project, verb, offline):
    words = ["--offline", "train.py", "offline"] if offline else ["train.py"]
    done = project.write(CONNECTS + NET + LOOP).gradwhy(verb, *words)
    named = [f"connecting to {host}" in done.out + done.err for host in ("192.0.2.1", "tracker.invalid")]
    assert (done.status, named) == (0, [offline, offline]), done.err


# Nothing is sent: events are only announced, and the "names" are spellings of addresses that need no name server.
ASKS = """
import socket, subprocess, sys
from gradwhy import sandbox
assert sandbox.connections() == []
sandbox.contain(sys.argv[1], {}, offline="offline" in sys.argv)
def attempt(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except PermissionError:
        pass
def connect(name):
    for *_, address in socket.getaddrinfo(name, 80, flags=socket.AI_NUMERICHOST):
        sys.audit("socket.connect", None, address)
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(("localhost", server.getsockname()[1])).close()
sys.audit("socket.connect", None, "/run/some.socket")
assert sandbox.connections() == []
for name in ("Tracker.invalid", b"tracker.invalid"):
    attempt(sys.audit, "socket.getaddrinfo", name, 443, 0, 0, 0)
attempt(connect, "192.0.513")
attempt(sys.audit, "socket.sendto", None, ("2001:db8::1", 53, 0, 0))
subprocess.run([sys.executable, "-c", "import sys; sys.audit('socket.connect', None, ('192.0.2.9', 80))"])
if "offline" not in sys.argv:
    connect("127.1")
print(*sandbox.connections())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs the short spellings of addresses")
@pytest.mark.parametrize("mode", ["online", "offline"])
def test_other_machines_are_listed_once_as_the_program_spelled_them(project, tmp_path_factory, mode):
    done = project.write(ASKS, prelude="").spawn("train.py", tmp_path_factory.mktemp("scratch"), mode)
    assert done.out.split() == ["Tracker.invalid", "192.0.513", "2001:db8::1", "192.0.2.9"], done.err
