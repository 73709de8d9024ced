"""The program must not be able to tell `gradwhy run` from `python`."""

import os
import signal
import subprocess
import sys

import pytest
from support import internals
from support.programs import CARRIED, LOOP, NET

RUN = ["-m", "gradwhy", "run"]
PROBE = """
import sys, __main__
print(sys.argv, sys.path[0], __name__, __file__, __package__, __spec__ and __spec__.name)
print(__main__.__dict__ is globals())
print(type(__builtins__), type(__loader__).__name__, "torch" in sys.modules, sys.gettrace(), sys.getprofile())
"""


@pytest.mark.parametrize("words", [["app/tool.py"], ["-m", "app.tool"], ["app"], ["-m", "app"]], ids=" ".join)
def test_environment_is_pythons(words, project):
    (project.folder / "app").mkdir()
    for name in ("tool", "__main__"):
        project.write(PROBE, f"app/{name}.py", prelude="")
    arguments = [*words, "--json", "x", "--", "-m", "--help"]
    alone, watched = project.spawn(*arguments), project.spawn(*RUN, *arguments)
    assert (watched.status, watched.out) == (0, alone.out)
    assert "no backward pass ran" in watched.err


@pytest.mark.parametrize("ending", ["sys.exit(7)", "sys.exit('words')", "sys.exit()", "1 / 0", "def ("])
def test_exit_status_and_message_are_pythons(ending, project):
    project.write(f"import sys\n{ending}\n", prelude="")
    alone, watched = project.spawn("train.py"), project.spawn(*RUN, "train.py")
    assert watched.status == alone.status
    assert [line for line in watched.err.splitlines() if not line.startswith("gradwhy: ")] == alone.err.splitlines()


def test_traceback_of_an_autograd_error_is_pythons(project):
    project.write(CARRIED)
    alone, watched = project.spawn("train.py"), project.spawn(*RUN, "train.py")
    assert watched.status == alone.status == 1
    assert watched.err.startswith(alone.err)


@pytest.mark.slow
def test_random_state_pickles_and_workers_are_unchanged(project):
    project.write(
        """
        import hashlib, io, multiprocessing, random, numpy
        class Rows(torch.utils.data.Dataset):
            def __len__(self): return 40
            def __getitem__(self, at): return torch.rand(3).mul_(at)
        if __name__ == "__main__":
            random.seed(1), numpy.random.seed(1)
            net = nn.Sequential(nn.Linear(3, 3), nn.Dropout(), nn.BatchNorm1d(3))
            optimizer = torch.optim.Adam(net.parameters())
            kept = []
            for method in sorted({"fork", "spawn"}.intersection(multiprocessing.get_all_start_methods())):
                for rows in torch.utils.data.DataLoader(Rows(), 4, True, num_workers=1, multiprocessing_context=method):
                    optimizer.zero_grad()
                    loss = net(rows).square().mean()
                    loss.backward()
                    optimizer.step()
                    kept.append(loss)
            print(net.register_forward_hook(print).id, torch.is_anomaly_enabled())
            buffer = io.BytesIO()
            torch.save([net, optimizer, torch.get_rng_state()], buffer)
            print(hashlib.sha256(buffer.getvalue()).hexdigest(), random.random(), numpy.random.rand())
        """
    )
    alone, watched = project.spawn("train.py"), project.spawn(*RUN, "train.py")
    assert (alone.status, watched.status, watched.out) == (0, 0, alone.out)
    assert watched.err.count("warning[held-graph]") == watched.err.count("gradwhy: ") == 1


def test_no_graph_and_no_model_is_kept_alive(project):
    done = project.write(
        """
        import gc, weakref
        gc.disable()
        class Token: pass
        def train():
            net, idle = nn.Linear(3, 3), nn.Linear(3, 3)
            optimizer = torch.optim.SGD([*net.parameters(), *idle.parameters()], lr=0.1)
            for step in range(10):
                loss = net(torch.ones(3)).tanh().sum()
                token = loss.grad_fn.metadata["mine"] = Token()
                token = weakref.ref(token)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                del loss
                assert token() is None, step
            return weakref.ref(net.weight)
        weight = train()
        gc.collect()
        assert weight() is None
        """
    ).report()
    assert done.status == 0, done.err


def test_the_programs_own_anomaly_mode_still_works(project):
    done = project.write(
        """
        x = torch.zeros(1, requires_grad=True)
        with torch.autograd.detect_anomaly():
            y = (x / x).sum()  # the culprit
            assert "the culprit" in "".join(y.grad_fn.metadata["traceback_"])
            try:
                y.backward()
            except RuntimeError as error:
                print("nan" in str(error))
        print(torch.is_anomaly_enabled())
        (x / x).sum().backward()
        """
    ).report()
    assert (done.status, done.out) == (0, "True\nFalse\n"), done.err


def test_subclasses_modes_and_swaps_see_nothing_of_ours(project):
    project.write(
        NET
        + """
class Loud(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        print(getattr(function, "__name__", ""), function is torch.Tensor.mul_)
        return function(*args, **(kwargs or {}))
with Loud():
    loss = net(data).clone().mul_(2).sum()
    loss.backward()
    optimizer.step()
    loss.item()
torch.__future__.set_swap_module_params_on_conversion(True)
del loss
print(net.double()[0].weight.dtype, torch.jit.script(net)(data.double()).shape)
"""
    )
    done = project.report()
    assert (done.status, done.out) == (0, project.python("train.py").out), done.err


def test_a_bug_of_ours_stops_the_recording_and_not_the_training(project):
    project.write(NET + internals.BREAK_THE_RECORDER + LOOP + "print('trained')\n")
    done = project.gradwhy("run", "train.py", env={"GRADWHY_DEBUG": ""})
    assert (done.status, done.out) == (0, "trained\n")
    assert done.err.count("the program goes on unwatched") == 1
    assert "could not be checked" in done.err and "Traceback" not in done.err
    assert "Traceback" in project.gradwhy("run", "train.py", env={"GRADWHY_DEBUG": "1"}).err


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_report_comes_after_ctrl_c(project):
    endless = LOOP.replace("range(20)", "range(10**9)") + "    if step == 30:\n        print(flush=True)\n"
    project.write(NET.replace("net.parameters()", "net[2].parameters()") + endless)
    command = [sys.executable, *RUN, "train.py"]
    with subprocess.Popen(
        command,
        cwd=project.folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        err = process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGINT
    assert err.count("KeyboardInterrupt") == 1 and "warning[untrained-parameter]" in err


def test_works_under_coverage_and_pdb(project):
    project.write(CARRIED)
    covered = project.python("-m", "coverage", "run", *RUN, "train.py")
    assert "error[carried-state]" in covered.err
    project.write(
        "import io, pdb\npdb.Pdb(stdin=io.StringIO('n\\n' * 5 + 'c\\n'), stdout=io.StringIO()).set_trace()\n" + CARRIED
    )
    assert project.report().places == [("carried-state", project.line())]


def test_a_program_with_its_own_hook_for_the_import_of_torch(staged):
    project = staged("import_hook")
    done, alone = project.spawn("-m", "gradwhy", "run", "train.py"), project.spawn("train.py")
    assert (done.status, done.out, "no faults found in 30 steps" in done.err) == (0, alone.out, True), done.err
