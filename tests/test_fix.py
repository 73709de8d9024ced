"""What `fix` accepts, rejects and says, and how it writes."""

import os
import shutil
import stat
import subprocess
import sys

import pytest
from support import forking, internals
from support.programs import FINITE, RECURRENT, REPAIR, SAVED_AS
from support.speed import slow_except

IS_NO_FORK = """
import os
assert open("/proc/self/cmdline").read() != open(f"/proc/{os.getppid()}/cmdline").read()
"""


@pytest.mark.parametrize("name", ["core-lstm-state", "core-two-losses", "core-running-total"])
def test_a_correct_program_is_left_alone(case, name):
    project = case(name, "fixed.py")
    before = project.read()
    done = project.gradwhy("fix", "--apply", "train.py")
    assert (done.status, done.out, project.read()) == (0, "", before)


def test_a_second_fix_changes_nothing(project):
    assert project.write(FINITE).gradwhy("fix", "--apply", "train.py").status == 0
    repaired = project.read()
    done = project.gradwhy("fix", "--apply", "train.py")
    assert (done.status, done.out, project.read()) == (0, "", repaired)


def test_the_report_gives_the_effect_the_rejected_advice_and_the_choices(case):
    project = case("core-running-total")
    before = project.read()
    said = " ".join(project.gradwhy("fix", "train.py").err.split())
    assert project.read() == before
    assert "only the newest batch contributes a gradient, scaled by 1/seen" in said
    assert "rejected: pass `retain_graph=True`" in said
    assert "--pick 2" in said
    assert "+    optimizer.step()" in project.gradwhy("fix", "--pick", "2", "train.py").out
    wrong = project.gradwhy("fix", "--apply", "--pick", "9", "train.py")
    assert (wrong.status, project.read()) == (2, before)


@pytest.mark.parametrize("form", slow_except(SAVED_AS, ["crlf", "latin-1"]))
def test_only_the_repair_changes_and_git_takes_the_diff(project, form):
    text = project.write(FINITE.replace("loss.backward()", "é = 'é'; loss.backward()  # größer")).read()
    script = project.folder / "my train.py"
    script.write_bytes(SAVED_AS[form](text))
    script.chmod(0o750)
    wanted = SAVED_AS[form](text + REPAIR)
    diff = project.gradwhy("fix", script.name).out.encode(errors="surrogateescape")
    assert script.read_bytes() == SAVED_AS[form](text)
    assert project.gradwhy("fix", "--apply", script.name).status == 0
    assert script.read_bytes() == wanted
    assert os.name == "nt" or stat.S_IMODE(script.stat().st_mode) == 0o750
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    script.write_bytes(SAVED_AS[form](text))
    subprocess.run(["git", "apply", "-"], input=diff, cwd=project.folder, check=True, capture_output=True)
    assert script.read_bytes() == wanted


def test_a_file_that_changed_since_it_was_read_is_not_written(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("a = 1\n")
    write = internals.prepare_write(script, "a = 1\n", "a = 2\n")
    script.write_text("a = 3\n")
    with pytest.raises(internals.usage_error(), match="has changed since it was read"):
        write()
    with pytest.raises(internals.usage_error(), match="has changed since it was read"):
        internals.prepare_write(script, "a = 1\n", "a = 2\n")
    assert script.read_text() == "a = 3\n"


def test_an_installed_package_is_never_edited(project):
    (project.folder / "site-packages").mkdir()
    before = project.write(FINITE, "site-packages/trainer.py").read("site-packages/trainer.py")
    done = project.gradwhy("fix", "--apply", "site-packages/trainer.py")
    assert (done.status, project.read("site-packages/trainer.py")) == (1, before)


def test_a_module_is_repaired_in_the_file_that_holds_the_fault(project):
    project.write(FINITE, "loop.py").write("import loop", "start.py", "")
    assert project.gradwhy("fix", "--apply", "-m", "start").status == 0
    assert project.read("loop.py").endswith(REPAIR)


@pytest.mark.slow
def test_an_endless_program_seeded_by_the_clock(project):
    seeding = "import itertools, random, time, numpy\ntorch.manual_seed(time.time_ns())\n"
    noise = "random.random() + random.Random().random() + numpy.random.default_rng().random() + hash('a') % 7"
    project.write(seeding + RECURRENT.format(steps="itertools.count()").replace(".mean()", f".mean() + {noise}"))
    done = project.spawn("-m", "gradwhy", "fix", "--steps", "30", "train.py")
    assert (done.status, "+" + REPAIR in done.out) == (0, True), done.err
    assert "the first 2 losses are the same as before" in done.err


def test_too_few_steps_are_inconclusive(project):
    done = project.write(FINITE).gradwhy("fix", "--steps", "5", "train.py")
    assert (done.status, done.out) == (1, "")
    assert "inconclusive" in done.err and "raise --steps" in done.err


def test_a_program_that_hangs_is_stopped(project):
    done = project.write("import time\ntime.sleep(1000)").gradwhy("fix", "--timeout", "1", "train.py")
    assert done.status == 1
    assert "no backward pass in 1 s" in done.err


def test_an_unrelated_error_is_named(project):
    done = project.write("{}['data']").gradwhy("fix", "train.py")
    assert (done.status, done.out) == (1, "")
    assert "KeyError: 'data'" in done.err


@pytest.mark.slow
def test_trials_without_fork(project):
    project.write(IS_NO_FORK * (sys.platform == "linux") + FINITE)
    done = project.spawn("-m", "gradwhy", "fix", "train.py", env={"GRADWHY_NO_FORK": "1"})
    assert (done.status, "+" + REPAIR in done.out) == (0, True), done.err


@pytest.mark.parametrize(
    ("start", "repair"),
    [
        ("[(z(), z()), (z(), z())]", "state = [tuple(part.detach() for part in group) for group in state]"),
        ("{0: (z(), z()), 1: (z(), z())}", "state = {key: tuple(part.detach() for part in group) for key, group in"),
    ],
)
def test_nested_state_is_detached(project, start, repair):
    project.write(f"""
        cells = nn.ModuleList([nn.LSTMCell(3, 3), nn.LSTMCell(3, 3)])
        optimizer = torch.optim.SGD(cells.parameters(), lr=0.1)
        z = lambda: torch.zeros(1, 3)
        state = {start}
        def advance(x, old):
            new = old.copy()
            for at, cell in enumerate(cells):
                new[at] = cell(x, old[at])
                x = new[at][0]
            return x, new
        for step in range(30):
            out, state = advance(torch.randn(1, 3), state)
            optimizer.zero_grad()
            out.pow(2).sum().backward()
            optimizer.step()
    """)
    assert repair in project.gradwhy("fix", "train.py").out


def test_the_lists_of_an_episode_are_emptied_together(project):
    project.write("""
        policy = nn.Linear(2, 2)
        optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
        log_probs, rewards, history = [], [], []
        for episode in range(30):
            for _ in range(3):
                log_probs.append(policy(torch.randn(2)).log_softmax(0)[0])
                rewards.append(float(torch.rand(())))
            optimizer.zero_grad()
            sum(-p * r for p, r in zip(log_probs, rewards)).backward()
            optimizer.step()
            history.append(episode)
    """)
    added = [line for line in project.gradwhy("fix", "train.py").out.splitlines() if line.startswith("+ ")]
    assert added == ["+    log_probs.clear()", "+    rewards.clear()"]


def test_updates_by_hand_are_hidden_from_autograd_and_cleared(project):
    project.write("""
        w, b = torch.ones(2, requires_grad=True), torch.ones(1, requires_grad=True)
        for step in range(30):
            (w.sum() + b).pow(2).backward()
            w -= 0.01 * w.grad
            b -= 0.01 * b.grad
    """)
    assert project.gradwhy("fix", "--apply", "train.py").status == 0
    assert project.read().count("no_grad") == 1
    assert project.read().endswith("        w.grad = None\n        b.grad = None\n")


def test_a_bug_of_ours_is_said_in_one_line_and_costs_no_other_edit(project):
    words = "fix", "train.py"
    done = forking.forked(
        project.write(FINITE).folder, internals.main_with_a_broken_idea, *words, env={"GRADWHY_DEBUG": ""}
    )
    assert (done.status, "+" + REPAIR in done.out) == (0, True), done.err
    (line,) = (line for line in done.err.splitlines() if "ZeroDivisionError" in line)
    assert line.startswith("gradwhy: a bug in gradwhy") and "carried-state" in line


@pytest.mark.parametrize(("start", "scaled"), [("T = 2.0", "cracks / T"), ("import torch as T", "T.div(cracks, 2.0)")])
def test_a_name_that_is_spelled_like_the_transpose(project, start, scaled):
    project.write(f"""
        {start}
        kiln, potter = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)), nn.Linear(2, 3)
        kiln_optimizer = torch.optim.SGD(kiln.parameters(), lr=0.05)
        potter_optimizer = torch.optim.SGD(potter.parameters(), lr=0.05)
        for firing in range(40):
            tried, order = torch.randn(16, 3), torch.randn(16, 2)
            misfit = (kiln(tried) - tried[:, :1]).square().mean()
            cracks = kiln(potter(order))
            waste = ({scaled}).square().mean()
            kiln_optimizer.zero_grad()
            misfit.backward()
            kiln_optimizer.step()
            potter_optimizer.zero_grad()
            waste.backward()
            potter_optimizer.step()
    """)
    assert project.report("fix", "--apply").status == 0
    assert project.line("kiln_optimizer.step()") < project.line("cracks = ") < project.line("waste.backward()")
