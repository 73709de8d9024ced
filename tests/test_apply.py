"""Getting a repair into the user's files: by `--apply`, which changes only the text, and by real git."""

import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import internals
from support.programs import FINITE, REPAIR

from gradwhy.repair import patches

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX owners, links and a shell")
as_root = pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="only root can give a file away")
with_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
OLD, NEW = "a = 1\n", "a = 2\n" * 40


@pytest.fixture
def script(tmp_path):
    (tmp_path / "train.py").write_text(OLD)
    return tmp_path / "train.py"


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def identity(path):
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), status.st_nlink


def in_child(prepare, write):
    """The exit status of a fork that writes: 0, 1 for a usage error, or minus a signal."""
    if not (child := os.fork()):
        try:
            prepare()
            write()
            os._exit(0)
        except BaseException as error:
            os._exit(1 if isinstance(error, internals.usage_error()) else 2)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_fix_keeps_both_kinds_of_link(project):
    script = project.write(FINITE).folder / "train.py"
    os.link(script, project.folder / "hard.py")
    (project.folder / "soft.py").symlink_to("train.py")
    before = identity(script)
    assert project.gradwhy("fix", "--apply", "soft.py").status == 0
    assert identity(script) == before and (project.folder / "soft.py").is_symlink()
    assert [text.endswith(REPAIR) for text in texts(project.folder).values()] == [True] * 3


@pytest.mark.parametrize("new", [NEW, "a\n"], ids=["longer", "shorter"])
def test_a_hard_link_gets_the_new_text(script, new):
    os.link(script, script.with_name("hard.py"))
    internals.prepare_write(script, OLD, new)()
    assert texts(script.parent) == {"train.py": new, "hard.py": new}


@as_root
def test_root_keeps_the_owner_and_still_replaces_atomically(script):
    os.chown(script, 1234, 5678)
    script.chmod(0o2750)
    with script.open() as reader:
        internals.prepare_write(script, OLD, NEW)()
        assert reader.read() == OLD
    assert (identity(script), texts(script.parent)) == ((1234, 5678, 0o2750, 1), {"train.py": NEW})


@as_root
def test_a_member_of_the_group_keeps_the_owner():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        script = Path(folder, "train.py")
        script.write_text(OLD)
        for path, mode in ((script, 0o664), (script.parent, 0o775)):
            os.chown(path, 1234, 5678)
            path.chmod(mode)
        write = internals.prepare_write(script, OLD, NEW)
        assert in_child(lambda: (os.setgroups([5678]), os.setgid(4321), os.setuid(4321)), write) == 0
        assert (identity(script), texts(script.parent)) == ((1234, 5678, 0o664, 1), {"train.py": NEW})


def test_extended_attributes_are_kept(script):
    try:
        os.setxattr(script, "user.origin", b"paper")
    except (AttributeError, OSError):
        pytest.skip("there are no extended attributes here")
    internals.prepare_write(script, OLD, NEW)()
    assert (os.getxattr(script, "user.origin"), script.read_text()) == (b"paper", NEW)


@pytest.mark.parametrize("room", [3, 100], ids=["for nothing", "for the old text"])
@pytest.mark.parametrize("linked", [False, True])
def test_too_little_room_changes_nothing(script, linked, room):
    import resource

    if linked:
        os.link(script, script.with_name("hard.py"))
    before, write = texts(script.parent), internals.prepare_write(script, OLD, NEW)
    assert in_child(lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)), write) == 1
    assert texts(script.parent) == before


def test_a_kill_in_mid_write_leaves_the_earlier_text_beside_the_file(script):
    import resource

    def die_after_100_bytes():
        signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    os.link(script, script.with_name("hard.py"))
    assert in_child(die_after_100_bytes, internals.prepare_write(script, OLD, NEW)) == -signal.SIGKILL
    assert script.read_text() == NEW[:100]
    assert [path.read_text() for path in script.parent.glob("train.py.gradwhy-*.orig")] == [OLD]


def test_a_write_that_cannot_be_undone_names_the_copy(script, monkeypatch):
    def fsync(descriptor):
        if os.path.samestat(os.fstat(descriptor), script.stat()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    os.link(script, script.with_name("hard.py"))
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(internals.usage_error(), match="no other file was changed") as raised:
        internals.prepare_write(script, OLD, NEW)()
    (copy,) = script.parent.glob("*.orig")
    assert copy.read_text() == OLD and f"its earlier text is in {copy}" in str(raised.value)


# The repositories, the working folder, the edited files, and the command where plain `git apply` cannot do.
LAYOUTS = {
    "at the root": ("r", "r", ["r/src/train.py"], None),
    "in a subfolder": ("r", "r/src", ["r/src/train.py"], None),
    "a folder named like its parent": ("r", "r/net", ["r/net/net/my train.py", "r/net/data.py"], None),
    "a subfolder named a": ("r", "r/a", ["r/a/a/train.py"], None),
    "in no repository": ("", "here", ["here/src/train.py"], None),
    "a nested repository": ("r r/inner", "r", ["r/inner/train.py"], None),
    "a sibling folder": ("r", "r/here", ["r/other/train.py"], "git -C .. apply"),
    "a deep sibling": ("r", "r/src/here", ["r/src/other/train.py"], "git -C .. apply"),
    "the parent folder": ("r", "r/here", ["r/train.py"], "git -C .. apply"),
    "a sibling in no repository": ("", "here", ["other one/train.py"], "git -C .. apply"),
    "another repository": ("r o", "r/src", ["o/src/train.py"], "git -C ../.. apply"),
    "inside and outside": ("r", "r/here", ["r/here/train.py", "r/other/net.py"], "git -C .. apply"),
}


def shell(command, diff):
    return subprocess.run(command, shell=True, input=diff, capture_output=True)


def staged(tmp_path, monkeypatch, repositories, here, names):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    for repository in repositories.split():
        subprocess.run(["git", "init", "--quiet", tmp_path / repository], check=True)
    files = [tmp_path / name for name in names]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(OLD)
    (tmp_path / here).mkdir(parents=True, exist_ok=True)
    monkeypatch.chdir(tmp_path / here)
    return files


def pending_for(*files):
    return patches.changes(dict.fromkeys(map(str, files), OLD), dict.fromkeys(map(str, files), NEW))


@with_git
@pytest.mark.parametrize("layout", LAYOUTS)
def test_git_takes_the_diff(tmp_path, monkeypatch, layout):
    *where, command = LAYOUTS[layout]
    files = staged(tmp_path, monkeypatch, *where)
    pending = pending_for(*files)
    assert patches.apply_command(pending) == command
    if command:
        assert shell("git apply", patches.diff(pending)).returncode, "it must not pass for having worked"
    done = shell(command or "git apply", patches.diff(pending))
    assert (done.returncode, [file.read_text() for file in files]) == (0, [NEW] * len(files)), done.stderr


@with_git
def test_a_namesake_in_the_working_folder_is_not_patched(tmp_path, monkeypatch):
    script, namesake = staged(tmp_path, monkeypatch, "r", "r/copy", ["r/train.py", "r/copy/train.py"])
    pending = pending_for(script)
    assert shell("git apply", patches.diff(pending)).returncode
    shell(patches.apply_command(pending), patches.diff(pending))
    assert (script.read_text(), namesake.read_text()) == (NEW, OLD)


@with_git
def test_a_link_out_of_the_working_folder_is_followed(tmp_path, monkeypatch):
    (script,) = staged(tmp_path, monkeypatch, "r", "r", ["other/train.py"])
    Path("train.py").symlink_to(script)
    pending = pending_for(tmp_path / "r/train.py")
    shell(patches.apply_command(pending), patches.diff(pending))
    assert script.read_text() == NEW and Path("train.py").is_symlink()


@with_git
def test_fix_of_a_script_outside_the_working_folder(project, monkeypatch):
    staged(project.folder, monkeypatch, ".", "here", ["other/train.py"])
    project.write(FINITE, "other/train.py")
    diff = subprocess.run([sys.executable, "-m", "gradwhy", "fix", "../other/train.py"], capture_output=True).stdout
    assert shell("git -C .. apply", diff).returncode == 0
    assert project.read("other/train.py").endswith(REPAIR)
