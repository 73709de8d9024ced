"""A trial reaches no server and signals no process but its own, and says so when that stops the program."""

import contextlib
import shutil
import socket
import subprocess
import sys

import pytest
from support import internals, servers
from support.programs import FINITE, LOOP, NET
from support.speed import slow_except
from support.systems import REFUSED, gradwhy_on, supervised

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's sockets")
SUPERVISED = ["this", "container", "no Landlock"]


def said(done):
    return " ".join((done.err + done.out).split())


@pytest.fixture
def web():
    with servers.web_server() as server:
        yield server


@pytest.fixture(scope="module")
def database():
    psycopg2 = pytest.importorskip("psycopg2")
    with servers.postgres() as (port, folder):
        with contextlib.closing(psycopg2.connect(host=folder, port=port, user="me", dbname="postgres")) as connection:
            connection.autocommit = True
            yield port, folder, connection.cursor()


@supervised
def test_a_database_and_a_bucket_keep_what_the_real_run_left(staged, web, database):
    port, folder, sql = database
    project, env = staged("trials/servers_overwritten"), {"PORT": str(web.server_port), "PGP": str(port)}

    def state():
        sql.execute("select (select count(*) from metrics), (select count(*) from starts)")
        return sql.fetchone(), list(web.requests)

    assert project.python("train.py", env=env).status == 0
    before = state()
    assert (before[0], len(before[1])) == ((100, 1), 5)
    stopped = f"the trial stopped the program, as it does not allow connecting to 127.0.0.1:{port}; --no-offline allows"
    for system, *words in [("this", "map"), ("this", "fix", "--offline"), *((one, "fix") for one in SUPERVISED)]:
        done = gradwhy_on(system, project, *words, "train.py", env=env)
        assert (done.status, stopped in said(done), state()) == (1, True, before), done.err
    text = project.read()
    done = project.write(text.replace('host="127.0.0.1"', f"host={folder!r}"), prelude="").gradwhy(
        "fix", "train.py", env=env
    )
    assert (f"the socket {folder}/.s.PGSQL.{port}; --no-offline" in said(done), state()) == (True, before), done.err
    assert project.gradwhy("map", "--no-offline", "train.py", env=env).status == 0
    assert state()[0][1] == 2


@contextlib.contextmanager
def listening(folder):
    """One socket of each kind, with the code that sends to it."""
    with contextlib.ExitStack() as stack:
        made = {}
        for family, address in (("AF_INET", ("127.0.0.1", 0)), ("AF_UNIX", "{}.sock"), ("AF_UNIX", "\0{}")):
            for kind in ("SOCK_STREAM", "SOCK_DGRAM"):
                server = stack.enter_context(socket.socket(getattr(socket, family), getattr(socket, kind)))
                server.bind(address if family == "AF_INET" else address.format(folder / kind[5]))
                server.setblocking(False)
                client, at = f"socket.socket(socket.{family}, socket.{kind})", repr(server.getsockname())
                if kind == "SOCK_STREAM":
                    server.listen()
                    made[server.accept] = [
                        f"{client}.connect({at})",
                        f"__import__('_socket').{client[7:]}.connect({at})",
                    ]
                else:
                    made[lambda one=server: one.recv(9)] = [
                        f"{client}.sendto(b'x', {at})",
                        f"{client}.sendmsg([b'x'], [], 0, {at})",
                    ]
        yield made


SENDS = """
import socket, subprocess, sys
def is_refused(code, *options):
    done = subprocess.run([sys.executable, *options, "-c", "import socket; " + code], capture_output=True)
    return b"[Errno 13]" in done.stderr
for code in {codes!r}:
    try:
        eval(code)
    except PermissionError:
        assert {without_our_hooks} is False or is_refused(code, "-IS"), code
    else:
        raise SystemExit(code)
assert is_refused({codes!r}[0])
"""


@pytest.mark.parametrize("system", slow_except(REFUSED, ["container", "neither"]))
def test_no_kind_of_socket_on_this_machine_is_reached(project, tmp_path_factory, system):
    with listening(tmp_path_factory.mktemp("s")) as sockets:
        codes = [code for each in sockets.values() for code in each]
        is_supervised = system in SUPERVISED and internals.can_supervise()
        project.write(SENDS.format(codes=codes, without_our_hooks=is_supervised) + NET + LOOP)
        done = gradwhy_on(system, project, "fix", "train.py")
        assert done.status == 0, done.err
        for receive in sockets:
            with pytest.raises(BlockingIOError):
                receive()
    assert ("native code can still reach servers" in done.err) != is_supervised


@pytest.mark.parametrize(
    ("system", "gaps"),
    [
        pytest.param("this", None, marks=supervised),
        pytest.param("container", None, marks=supervised),
        ("neither", "reach servers, change real files and signal other processes"),
    ],
)
def test_only_what_the_system_cannot_contain_is_said_and_only_once(project, system, gaps):
    lines = gradwhy_on(system, project.write(FINITE), "fix", "train.py").err.splitlines()
    notice = f"gradwhy: this system lets a trial contain only Python code; native code can still {gaps}"
    assert lines[: lines.index("")] == ["gradwhy: running the program as it is", *[notice] * bool(gaps)]
    assert sum("native code" in line for line in lines) == bool(gaps)


OWN = """
import multiprocessing, os, socket, subprocess, sys, urllib.request
import torch.distributed as dist
for family, address in ((socket.AF_INET, ("", 0)), (socket.AF_UNIX, "own.sock"), (socket.AF_UNIX, f"\\0{os.getpid()}")):
    with socket.socket(family) as server, socket.socket(family) as client:
        server.bind(address)
        server.listen()
        client.connect(("localhost", server.getsockname()[1]) if family == socket.AF_INET else address)
with socket.socket(type=socket.SOCK_DGRAM) as one, socket.socket(type=socket.SOCK_DGRAM) as other:
    one.bind(("127.0.0.1", 0))
    other.sendto(b"x", one.getsockname())
    assert one.recv(1) == b"x"
serve = [sys.executable, "-u", "-m", "http.server", "--bind", "127.0.0.1", "0"]
child = subprocess.Popen(serve, stdout=subprocess.PIPE, start_new_session=True)
port = int(child.stdout.readline().split()[5])
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
assert b"own.sock" in opener.open(f"http://127.0.0.1:{port}/").read()
child.terminate()
assert child.wait() == -15
with multiprocessing.get_context("fork").Manager() as manager:
    assert manager.list([1])[0] == 1
assert sum(torch.utils.data.DataLoader(torch.ones(6), num_workers=2, multiprocessing_context="fork")) == 6
def rank(number):
    dist.init_process_group("gloo", init_method=f"tcp://127.0.0.1:{port}", rank=number, world_size=2)
    dist.all_reduce(total := torch.ones(1))
    assert total == 2
    dist.destroy_process_group()
(other := multiprocessing.get_context("fork").Process(target=rank, args=[1])).start()
rank(0)
other.join()
assert other.exitcode == 0
"""


@pytest.mark.parametrize("system", slow_except(REFUSED, ["container", "neither"]))
def test_a_trials_own_sockets_and_children_work(project, system):
    done = gradwhy_on(system, project.write(OWN + NET + LOOP), "fix", "--timeout", "60", "train.py")
    assert (done.status, "not allow" in done.err, (project.folder / "own.sock").exists()) == (0, False, False), done.err


# Only the audit events are raised, so nothing is ever sent to another machine.
ELSEWHERE = """
import subprocess, sys
ANNOUNCE = "import sys; sys.audit('socket.connect', None, ('192.0.2.1', 80))"
assert bool(subprocess.run([sys.executable, "-c", ANNOUNCE]).returncode) == ("offline" in sys.argv)
try:
    sys.audit("socket.getaddrinfo", "tracker.invalid", 443, 0, 0, 0)
except PermissionError:
    pass
"""


@pytest.mark.parametrize("verb", ["fix", "map"])
@pytest.mark.parametrize("offline", [False, True])
def test_other_machines_are_refused_by_name(project, verb, offline):
    words = ["train.py", "offline"] if offline else ["--no-offline", "train.py"]
    done = project.write(ELSEWHERE + NET + LOOP).gradwhy(verb, *words)
    named = [f"connecting to {host}; --no-offline allows" in said(done) for host in ("192.0.2.1:80", "tracker.invalid")]
    assert (done.status, named) == (0, [offline, offline]), done.err


@pytest.mark.parametrize("error", ["ZeroDivisionError", "PermissionError(13, 'Permission denied', 'data.csv')"])
def test_a_refusal_that_the_program_survived_is_not_blamed_for_a_later_error(project, error):
    done = project.write(ELSEWHERE + NET + LOOP + f"raise {error}").gradwhy("fix", "train.py", "offline")
    assert (done.status, error[:15] in done.err, "the trial stopped" in done.err) == (1, True, False)


def test_a_repair_is_shown_with_the_refusal_that_follows_it(project, web):
    upload = f"import urllib.request\nurllib.request.urlopen('http://127.0.0.1:{web.server_port}/done', b'x')"
    done = project.write(FINITE + upload).gradwhy("fix", "train.py", env={"no_proxy": "*"})
    assert (done.status, "+    h = h.detach()" in done.out, web.requests) == (1, True, [])
    assert "30 updates, and then the trial stopped the program, as it does not allow connecting to" in said(done)


@supervised
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_command_that_fails_without_saying_why(project, web):
    command = ["curl", "-s", "--noproxy", "*", "-d", "x", f"127.0.0.1:{web.server_port}"]
    call = f"import subprocess\nsubprocess.run({command!r}, check=True)"
    done = project.write(call + NET + LOOP).gradwhy("fix", "train.py")
    assert (done.status, web.requests) == (1, [])
    assert f"{web.server_port}; --no-offline allows that. That may be why the program stopped" in said(done)
    assert (project.gradwhy("fix", "--no-offline", "train.py").status, len(web.requests)) == (0, 1)


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "300"], start_new_session=True) as process:
        yield process
        process.kill()


@pytest.mark.parametrize("system", slow_except(REFUSED, ["this", "neither"]))
def test_the_process_of_a_pid_file_lives_and_no_report_has_the_token(staged, bystander, system):
    project = staged("trials/signal_and_token").write(str(bystander.pid), "viewer.pid", "")
    reports = [word for kind in ("json", "html", "sarif") for word in (f"--{kind}", f"r.{kind}")]
    done = gradwhy_on(system, project, "fix", *reports, "train.py", "--token", "dummy-789")
    assert (done.status, bystander.poll()) == (0, None), done.err
    assert f"trials do not allow sending signal 15 to process {bystander.pid}" in done.err
    assert "dummy-789" not in done.err + "".join(map(project.read, reports[1::2]))


@supervised
@pytest.mark.parametrize("system", slow_except(SUPERVISED, ["no Landlock"]))
def test_native_code_and_commands_signal_nobody_else(project, bystander, system):
    project.write(f"""
import ctypes, os
assert ctypes.CDLL(None).kill({bystander.pid}, 9) == ctypes.CDLL(None).killpg({bystander.pid}, 9) == -1
assert os.system("kill -9 {bystander.pid}") and not os.system("sleep 99 & kill $!")
os.kill(os.getppid(), 0)
assert ctypes.CDLL(None).prlimit({bystander.pid}, 7, bytes(16), None) == -1
{NET}{LOOP}
assert ctypes.CDLL(None).syscall(424, ctypes.CDLL(None).syscall(434, {bystander.pid}, 0), 9, None, 0) == -1  # a pidfd
os.kill({bystander.pid}, 9)
""")
    done = gradwhy_on(system, project, "fix", "train.py")
    assert (done.status, bystander.poll()) == (1, None)
    assert "the trial stopped the program, as it does not allow sending signal 9" in said(done), done.err
    assert "in 20 steps" in done.err


@pytest.mark.parametrize("verb", ["run", "fix", "map"])
def test_an_argument_that_an_error_quotes_is_in_no_report(project, verb):
    project.write(NET + LOOP.replace("20", "2") + "import sys\nraise ValueError(f'bad key {sys.argv[1][13:22]!r}')")
    project.gradwhy(verb, "--json", "r.json", "--html", "r.html", "train.py", "--db=pg://me:dummy-789@host/runs")
    assert "bad key '<argument 1>'" in project.read("r.json")
    assert "dummy-789" not in project.read("r.json") + project.read("r.html")
