"""The ranks that Lightning starts by itself, with gloo on loopback."""

import json

import pytest
from support.frameworks import needing

PROGRAM = """
import os, subprocess, sys
import lightning

def tell(*things):
    os.write(1, f"told {{things!r}}\\n".encode())

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.state, self.kept = nn.Linear(4, 4), torch.zeros(2, 4), []
    def forward(self, x):
        rank, y = torch.distributed.get_rank(), self.net(x + self.state).tanh()
        loss = y.pow(2).mean() + y.abs().mean()
        {fault}
        return loss
    def training_step(self, x):
        return self(x)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

def trainer(model, data):
    quiet = dict(logger=False, enable_progress_bar=False, enable_checkpointing=False, enable_model_summary=False)
    lightning.Trainer(accelerator="cpu", devices=2, strategy={strategy!r}, max_epochs=1, **quiet).fit(model, data)

def fabric(model, data):
    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy={strategy!r})
    fabric.launch()
    model, optimizer = fabric.setup(model, model.configure_optimizers())
    for x in fabric.setup_dataloaders(data):
        optimizer.zero_grad()
        fabric.backward(model(x))
        optimizer.step()

if __name__ == "__main__":
    model = Model()
    {loop}(model, torch.utils.data.DataLoader(torch.randn(96, 4), 2))
    child = subprocess.check_output([sys.executable, "-c", "import sys; print('gradwhy' in sys.modules)"])
    tell(sys.argv, sys.path[0], __spec__ and __spec__.name, sorted(os.environ), child, model.net.weight.sum().item())
    if torch.distributed.is_initialized():  # under plain Python, the first rank does not wait for the other's words
        torch.distributed.barrier()
"""
HOLDS = "if rank == 1:\n            self.kept.append(loss)  # to blame"
CARRIES = "if rank in {}:\n            self.state = y  # to blame"


@pytest.fixture
def stage(project):
    needing(project, "lightning")
    return lambda fault="", strategy="ddp", loop="trainer": project.write(
        PROGRAM.format(fault=fault, strategy=strategy, loop=loop)
    )


def places(project):
    return [(f["rule"], f["cause"]["line"], f["ranks"]) for f in json.loads(project.read("report.json"))["findings"]]


def test_a_silent_fault_on_the_second_rank(stage, tmp_path_factory):
    project, temporary = stage(HOLDS), tmp_path_factory.mktemp("temporary")
    done = project.report("run", "--strict", env={"TMPDIR": str(temporary)})
    assert (done.status, places(project)) == (1, [("held-graph", project.line(), [1])]), done.err
    assert done.err.count("warning[") == done.err.count("gradwhy: 1 warning") == 1 and done.out.count("told") == 2
    assert done.document["summary"]["blind_spots"] == [] and not list(temporary.glob("*gradwhy*"))


@pytest.mark.slow
def test_a_crash_on_the_second_rank(stage):
    project = stage(CARRIES.format([1]))
    done = project.report()
    assert (done.status, places(project)) == (1, [("carried-state", project.line(), [1])]), done.err
    assert done.err.count("error[") == done.err.count("gradwhy: 1 error") == 1


@pytest.mark.slow
def test_each_rank_has_the_options_and_runs_as_under_python(stage):
    project, words = stage(HOLDS, loop="fabric"), ["-m", "train", "--json", "a b"]
    alone, watched = project.python(*words), project.gradwhy("run", "--ignore", "held-graph", *words)
    assert (watched.status, sorted(watched.out.splitlines())) == (0, sorted(alone.out.splitlines())), watched.err
    assert watched.out.count("told") == 2 and watched.err.count("gradwhy: no faults found in 24 steps") == 1


@pytest.mark.slow
def test_forked_ranks_stop_at_the_limit(stage):
    project = stage(HOLDS, "ddp_fork")
    done = project.report("run", "--steps", "16")
    assert (done.status, places(project)) == (0, [("held-graph", project.line(), [1])]), done.err
    assert done.err.count("stopped after 16 updates") == 1 and "told" not in done.out


@pytest.mark.slow
def test_a_trial_says_that_it_watched_one_rank(stage):
    done = stage(HOLDS).gradwhy("fix", "train.py")
    assert "incomplete check" in done.err and done.err.count("which a trial does not watch") == 1, done.err
