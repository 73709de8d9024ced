"""What trials cover, and what `fix` says of them while they run and afterwards."""

import os
import subprocess
import sys

import pytest
from support import forking
from support.programs import FINITE, RECURRENT, REPAIR, SILENT
from support.repairs import with_only

READS = "import sys\nwidth = int(sys.stdin.readline())\nassert (width, input()) == (3, 'go')\n"
on_a_terminal = pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")


def said(done):
    return " ".join(done.err.split())


def in_a_terminal(project, *words):
    """All that `gradwhy WORDS` writes to a terminal, which is its standard input too."""
    ours, theirs = os.openpty()
    command, streams = [sys.executable, "-m", "gradwhy", *words], dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, cwd=project.folder, env=forking.environment({"TERM": "xterm"}), **streams):
        os.close(theirs)
        chunks = []
        try:
            while chunk := os.read(ours, 4096):
                chunks.append(chunk)
        except OSError:  # Linux's way to say that the other end is closed
            pass
    os.close(ours)
    return b"".join(chunks).decode()


def test_every_trial_has_a_verdict_and_the_repair_is_shown_before_the_last(project):
    done = project.write(FINITE).report("fix")
    trials = done.document["repairs"]["trials"]
    assert [(trial["number"], trial["verdict"]) for trial in trials] == [
        (1, "verified"),
        (2, "offered"),
        (3, "rejected"),
    ]
    assert done.err.index("trial 1: ") < done.err.index("+" + REPAIR) < done.err.index("trial 2: ")
    assert "\r" not in done.err and "\x1b" not in done.err


def test_other_arguments_and_later_steps_are_said_to_be_untried(project):
    done = project.write(FINITE).gradwhy("fix", "--steps", "25", "train.py", "--rate", "3")
    assert "not tried: other arguments than those given; all that follows its first 25 updates" in said(done)
    assert "all that follows" not in project.gradwhy("fix", "train.py").err


def test_a_trial_stops_once_the_fault_has_come_again(project):
    """An edit that leaves the fault would end the process at step 100, and that could be no rejection."""
    project.write(SILENT + "train(120)")
    going_on = {"optimizer.step()": "optimizer.step(); _ < 100 or __import__('os')._exit(0)"}
    done, unchanged = with_only(project, going_on)
    assert "rejected (the fault is still there)" in done.err and unchanged


def test_a_trial_that_was_cut_short_verifies_no_edit_that_may_make_a_later_step_raise(project):
    project.write("""
        layer = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)
        def log(fit):
            print(torch.autograd.grad(fit, layer.weight))
        for step in range(1, 310):
            fit = layer(torch.randn(8, 4)).square().mean()
            optimizer.zero_grad()
            fit.backward(retain_graph=True)
            if step % 300 == 0:
                log(fit)
            optimizer.step()
    """)
    done = project.gradwhy("fix", "--steps", "100", "train.py")
    assert (done.status, done.out) == (1, "")
    assert "inconclusive" in done.err and f"the backward call on line {project.line('autograd.grad')} never" in said(
        done
    )


def test_an_edit_that_gets_past_the_fault_is_shown_with_the_error_that_follows(project):
    project.write("""
        stack = nn.Sequential(nn.Linear(6, 8), nn.ELU(inplace=True), nn.Dropout(0.2, inplace=True), nn.Linear(8, 1))
        optimizer = torch.optim.SGD(stack.parameters(), lr=0.05)
        for step in range(30):
            loss = stack(torch.randn(16, 6)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(loss.data[0])
    """)
    done = project.gradwhy("fix", "train.py")
    assert (done.status, done.out) == (1, "")
    assert "inconclusive: switch off the in-place mode of `Dropout`" in done.err and "in IndexError" in said(done)
    assert "+stack = nn.Sequential(nn.Linear(6, 8), nn.ELU(inplace=True), nn.Dropout(0.2), " in done.err


def test_runs_that_drift_apart_still_get_the_neat_edit(project):
    project.write("""
        import os
        net = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 4))
        optimizer = torch.optim.Adam(net.parameters(), lr=0.05)
        noise = torch.Generator().manual_seed(int(os.times().elapsed * 100) + os.getpid())
        for p in net.parameters():
            p.register_hook(lambda grad: grad * (1 + 1e-6 * torch.randn(grad.shape, generator=noise)))
        for step in range(300):
            x = torch.randn(8, 4)
            y = net(x)
            penalty = y.pow(2).mean()
            y += x
            optimizer.zero_grad()
            ((y - x.sin()).abs().mean() + 0.01 * penalty).backward()
            optimizer.step()
    """)
    done = project.gradwhy("fix", "train.py")
    assert (done.status, "+    y = y + x\n" in done.out, "clone" in done.out) == (0, True, False), done.err


def test_a_state_whose_type_depends_on_an_option_is_repaired_for_both(project):
    choice = 'import sys\ncell = nn.LSTMCell(2, 4) if "--lstm" in sys.argv else nn.GRUCell(2, 4)\n'
    program = FINITE.replace("cell, head = nn.GRUCell(2, 4),", f"{choice}head =").replace("torch.zeros(1, 4)", "None")
    project.write(program.replace("head(h)", "head(h[0])"))
    assert project.gradwhy("fix", "--apply", "train.py").status == 0
    assert [project.python("train.py", *words).status for words in ([], ["--lstm"])] == [0, 0]


@pytest.mark.skipif(os.name != "posix", reason="input is replayed only there")
def test_piped_input_is_given_to_every_trial(project):
    command, folder = [sys.executable, "-m", "gradwhy", "fix", "train.py"], project.write(READS + FINITE).folder
    done = subprocess.run(command, cwd=folder, env=forking.environment(), input=b"3\ngo\n", capture_output=True)
    assert (done.returncode, f"+{REPAIR}".encode() in done.stdout) == (0, True), done.stderr


@on_a_terminal
@pytest.mark.slow
def test_a_terminal_is_told_that_trials_get_no_input(project):
    assert "trials get none from a terminal" in in_a_terminal(project.write(READS + FINITE), "fix", "train.py")


@on_a_terminal
@pytest.mark.slow
def test_a_terminal_shows_how_far_a_trial_is(project):
    project.write("import time\n" + RECURRENT.format(steps="range(30)") + "    time.sleep(0.03)\n")
    statuses = [part for part in in_a_terminal(project, "fix", "train.py").split("\r") if "trying: detach `h`" in part]
    assert any(" updates" in status for status in statuses)
