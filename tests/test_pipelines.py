"""Ordinary data pipelines work in a trial, and native code and commands see its view."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import internals
from support.frameworks import needing
from support.programs import FINITE, LOOP, NET
from support.projects import snapshot
from support.speed import slow_except
from support.systems import gradwhy_on, supervised

DETACHED = "+    state = tuple(part.detach() for part in state)\n"


def repairs(project, system="this", env=None):
    before = snapshot(project.folder)
    done = gradwhy_on(system, project, "fix", "train.py", env=env)
    assert (done.status, DETACHED in done.out, snapshot(project.folder)) == (0, True, before), done.err
    assert "it runs to its end" in done.err and "not allow" not in done.err
    return done


@pytest.mark.parametrize("system", ["this", "neither"])
def test_a_folder_that_a_shell_makes(staged, system):
    repairs(staged("trials/mkdir_refused"), system)


@supervised
def test_parquet(staged):
    pytest.importorskip("pandas")
    repairs(staged("trials/parquet_refused"), "container")


@supervised
def test_a_read_only_lmdb(staged):
    project = staged("trials/lmdb_read_refused")
    pytest.importorskip("lmdb").open(str(project.folder / "ds.lmdb")).close()
    repairs(project)


@supervised
@pytest.mark.slow
def test_datasets_with_a_cold_cache(staged):
    project = staged("trials/datasets_first_load")
    needing(project, "datasets")
    repairs(project, env={"HF_HOME": str(project.folder / "hf")})


@pytest.mark.parametrize("system", [pytest.param("this", marks=supervised), "neither"])
def test_a_native_reader_never_gets_the_old_file_silently(staged, system):
    pytest.importorskip("pyarrow")
    project = staged("trials/stale_native_read")
    assert project.python("train.py", "1").status == 0
    done = gradwhy_on(system, project, "fix", "train.py", "0")
    if system == "this":
        assert "error[nan-loss]: `log` got 0" in done.err, done.err
    else:
        assert "incomplete check" in done.err and "native code that read data.arrow may have got the real" in done.err


@supervised
@pytest.mark.parametrize("system", ["this", "no Landlock"])
def test_a_file_in_shared_memory_stays_as_it_was(staged, system):
    pytest.importorskip("pyarrow")
    project = staged("trials/shared_memory")
    project.write(
        project.read() + "assert pq.read_table(os.environ['SHARED'])['a'][0].as_py() == sys.argv[1]", prelude=""
    )
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        env = {"SHARED": f"{folder}/data.parquet"}
        assert project.python("train.py", "real", env=env).status == 0
        before = snapshot(Path(folder))
        done = gradwhy_on(system, project, "fix", "train.py", "trial", env=env)
        assert (done.status, snapshot(Path(folder))) == (0, before), done.err


SIZE = 40 << 20


@pytest.mark.skipif(sys.platform != "linux", reason="counts the bytes that Linux says were written")
def test_a_mapped_data_set_is_not_copied_for_each_trial(staged):
    project = staged("trials/memmap_copied")
    (project.folder / "train.bin").write_bytes(b"\1" * SIZE)
    counts = "written = int(open('/proc/self/io').read().split()[3])\nraise SystemExit(f'wrote {written >> 20} MB')\n"
    text = project.read()
    repairs(project)
    project.write(text + counts, prelude="")  # only an edited program gets there, after the first run's copy
    assert "SystemExit: wrote 0 MB" in " ".join(project.gradwhy("fix", "train.py").err.split())


@pytest.mark.parametrize("place", ["/var/tmp", "/dev/shm"])
def test_a_mapped_data_set_that_a_trial_changes_is_fresh_in_the_next(project, place):
    if not os.access(place, os.W_OK):
        pytest.skip(f"needs {place}")
    (project.folder / "train.bin").write_bytes(b"\1" * SIZE)
    changes = "import numpy\nrows = numpy.memmap('train.bin')\nassert rows[9] == 1\nrows[9] = 2\n"
    project.write(changes + "assert numpy.fromfile('train.bin', 'u1', 10)[9] == 2\n" + FINITE)
    with tempfile.TemporaryDirectory(dir=place) as folder:
        done = project.gradwhy("fix", "train.py", env={"TMPDIR": folder})
    assert (done.status, (project.folder / "train.bin").read_bytes()[9]) == (0, 1), done.err


@pytest.mark.parametrize(
    ("setup", "words"),
    [
        ("import numpy\nnumpy.memmap('train.bin')", "and the disk of the scratch folder has only"),
        (f"open('cache', 'wb').write(bytes({SIZE}))", "the trial's scratch folder has filled the disk of"),
    ],
    ids=["a copy", "its own file"],
)
def test_a_full_scratch_disk_is_named(project, tmp_path_factory, setup, words):
    small = tmp_path_factory.mktemp("small")
    mounted = ["unshare", "-Urm", "sh", "-c", f'mount -t tmpfs -o size=20m none {small} && exec "$@"', "sh"]
    if sys.platform != "linux" or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a small disk")
    (project.write(setup + NET + LOOP).folder / "train.bin").write_bytes(b"\1" * SIZE)
    command, env = [*mounted, sys.executable, "-m", "gradwhy", "fix", "train.py"], os.environ | {"TMPDIR": str(small)}
    done = subprocess.run(command, cwd=project.folder, env=env, capture_output=True, text=True)
    assert (done.returncode, words in done.stderr, "set TMPDIR" in done.stderr) == (1, True, True), done.stderr


# Each line changes the files, and what they then are is listed by other commands.
COMMANDS = """
set -e
mkdir -p out/a/b && mkdir -p out/a/c out/d
(cd out/a && echo one > b/new && cp ../../data/x copied && pwd -P | sed 's|.*/out|out|' && cat ../../data/x)
echo more >> data/x
sed -i s/old/new/ data/y
mv data/deep moved && ls moved/1 && rm -r moved/1/2/3/4
cp -r data twin && rm -r data/other
ln -s twin/x link && ln twin/y hard && cat link && readlink link
tar cf all.tar twin moved && mkdir back && tar xf all.tar -C back && rm all.tar
gzip twin/x && gzip -d twin/x.gz
chmod 600 data/y && touch -d 2001-01-01 data/y && stat -c '%a %y' data/y && truncate -s 2 data/y
mkfifo pipe && { echo piped > pipe & cat pipe; } && rm pipe
ln data/deep_link hard_too && [ data/deep_link -ef hard_too ]
rmdir data 2>/dev/null || echo not empty
cd out/d && "$0" -c "import os; open('by_python', 'w').write(str(os.listdir('..').count('d')))" && cd ../..
"$0" -IS -c "import shutil; shutil.rmtree('back/moved'); shutil.rmtree('tree')"
find . ! -name train.py ! -name listed | sort
find . -type f ! -name train.py ! -name listed | sort | xargs cat
"""


@supervised
@pytest.mark.parametrize("system", slow_except(["container", "no Landlock"], ["container"]))
def test_commands_do_in_a_trial_what_they_do_outside(project, tmp_path_factory, system):
    def prepare(folder):
        for name in (
            "data/x",
            "data/y",
            "data/other/z",
            "data/deep/1/2/3/4/5/6/7/8/9/leaf",
            "data/deep_link",
            "tree/a/b",
        ):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"old {name}\n")
        return folder

    command = ["sh", "-c", COMMANDS, sys.executable]
    wanted = subprocess.check_output(command, cwd=prepare(tmp_path_factory.mktemp("plain")), text=True)
    prepare(project.folder)
    project.write(f"""
import subprocess
done = subprocess.run({command!r}, capture_output=True, text=True)
differences = set(done.stdout.splitlines()) ^ set({wanted!r}.splitlines())
assert done.stdout == {wanted!r}, (done.stderr, differences)
assert open("data/x").read() == "old data/x\\nmore\\n"
{NET}{LOOP}""")
    before = snapshot(project.folder)
    done = gradwhy_on(system, project, "fix", "train.py")
    assert (done.status, snapshot(project.folder)) == (0, before), done.err


@supervised
@pytest.mark.parametrize("system", ["this", "no Landlock"])
def test_native_code_changes_no_label_of_a_real_file_and_feeds_no_real_pipe(project, system):
    os.mkfifo(project.folder / "commands")
    reader = os.open(project.folder / "commands", os.O_RDONLY | os.O_NONBLOCK)
    project.write("old", "data", "").write(f"""
import ctypes, os
c = ctypes.CDLL(None)
c.fchmod(os.open("data", os.O_RDONLY), 0)
c.futimens(os.open("data", os.O_RDONLY), None)
assert c.chmod(b"data", 0o600) == 0 and os.stat("data").st_mode & 0o777 == 0o600
assert os.system("echo stop > commands") != 0
{NET}{LOOP}""")
    before = snapshot(project.folder)
    done = gradwhy_on(system, project, "fix", "train.py")
    assert (done.status, snapshot(project.folder), os.read(reader, 9)) == (0, before, b""), done.err
    os.close(reader)


@pytest.mark.skipif(not internals.has_landlock(), reason="the kernel has no Landlock")
def test_with_landlock_alone_unknown_native_code_cannot_write(project):
    project.write("old", "data", "").write(f"""
import ctypes, os
assert ctypes.CDLL(None).unlink(b"data") == -1 and os.system("rm data") != 0
{NET}{LOOP}""")
    done = gradwhy_on("only Landlock", project, "fix", "train.py")
    assert (done.status, project.read("data")) == (0, "old"), done.err
    assert "trials do not allow running `rm data`" in done.err and "change files in /dev/shm" in done.err


@pytest.mark.slow
def test_a_model_that_is_not_in_the_cache_names_the_flag(project):
    needing(project, "transformers")
    project.write(
        "import transformers\ntransformers.AutoConfig.from_pretrained('distilbert/distilgpt2', cache_dir='hf')"
    )
    done = project.gradwhy("fix", "train.py", env={"HF_HUB_OFFLINE": "0"})
    assert "Hugging Face Hub for what is not in your cache; --no-offline allows that" in done.err, done.err


@supervised
@pytest.mark.slow
def test_a_fine_tune_of_a_pretrained_model(staged):
    project = staged("trials/fine_tune")
    for package in ("transformers", "datasets"):
        needing(project, package)
    ran = project.report()  # which fills the Hub's cache
    if "huggingface.co" in (ran.document["summary"]["exception"] or {}).get("message", ""):
        pytest.skip("the model cannot be downloaded")
    assert (ran.status, ran.places) == (0, [("held-graph", project.line())]), ran.err
    subprocess.run(["rm", "-r", "cache", "out"], cwd=project.folder, check=True)
    before = snapshot(project.folder)
    mapped, fixed = project.gradwhy("map", "train.py"), project.gradwhy("fix", "train.py")
    assert (mapped.status, "7.1 of 81.9 million weights are trained" in mapped.out) == (0, True), mapped
    assert (fixed.status, "history.append(loss.detach())" in fixed.out) == (0, True), fixed.err
    assert snapshot(project.folder) == before
