"""Under `torch.compile`, a watched program has the graphs, the breaks and the warnings of plain Python."""

import json
from pathlib import Path

import pytest

CALLS = Path(__file__).parent / "programs" / "compiled_calls.py"

COUNTS = """
from torch._dynamo.utils import counters
print(counters["stats"]["unique_graphs"], sum(counters["graph_break"].values()))
"""
EVAL_IN_FORWARD = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(4, 4), nn.Dropout()).requires_grad_(False)
        self.head = nn.Linear(4, 1)
    def forward(self, x):
        x = x * 2
        self.backbone.eval()
        return self.head(self.backbone(x))

model = torch.compile(Net(), backend="eager", fullgraph=torch.__version__ >= "2.5")  # 2.4 breaks at eval()
optimizer = torch.optim.SGD(model.head.parameters(), 0.1)
for step in range(200):
    optimizer.zero_grad()
    model(torch.randn(3, 4)).sum().backward()
    optimizer.step()
"""
WHOLE_STEP = """
model = nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)

@torch.compile(backend="eager")
def step(x):
    loss = model(x).pow(2).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()

for i in range(200):
    step(torch.randn(5, 4))
"""


@pytest.mark.parametrize("program", [EVAL_IN_FORWARD, WHOLE_STEP], ids=["eval in forward", "whole step"])
def test_a_compiled_program_keeps_its_graphs(project, program):
    done, plain = project.write(program + COUNTS).report(), project.python("train.py")
    assert (done.status, done.findings) == (0, []) and "Dynamo does not know" not in done.err, done.err
    (graphs, breaks), (plain_graphs, plain_breaks) = (map(int, run.out.split()) for run in (done, plain))
    assert graphs == plain_graphs > 0
    assert breaks <= plain_breaks  # torch 2.14 counts one fewer with any hook on optimizers


@pytest.mark.slow
def test_every_patched_method_compiles_as_it_does_unwatched(project):
    def seen(done):
        assert done.status == 0 and "bug in gradwhy" not in done.err, done.err
        calls = json.loads(done.out.splitlines()[-1])  # gloo may have printed before it
        del calls["Optimizer.step, first"]["breaks"]  # torch 2.14 counts one fewer with any hook on optimizers
        return calls

    project.write(CALLS.read_text(), prelude="")
    listed = project.python("train.py", "list")
    assert listed.status == 0, listed.err
    plain = seen(project.spawn("train.py"))
    assert plain["Module.eval, first"]["graphs"] and "user's file" in plain["warning of a read, eager"]["warnings"][0]
    assert seen(project.spawn("-m", "gradwhy", "run", "train.py")) == plain  # it imports the compiler after us
    assert seen(project.spawn("train.py", "watch")) == plain


def test_writes_are_seen_again_once_the_compiler_is_done_or_has_failed(project):
    done = project.write("""
        import contextlib
        net, batch = nn.Linear(3, 1), torch.ones(2, 3)
        torch.compile(lambda x: x.sin(), backend="eager")(batch)
        torch.compiler.reset()
        with contextlib.suppress(Exception):
            torch.compile(lambda x: x.cos(), backend=lambda *_: 1 / 0)(batch)
        torch.export.export(net, (batch,))
        loss = net(batch).sum()
        getattr(batch, "mul" + "_")(2)  # to blame
        loss.backward()
    """).report()
    assert done.places == [("inplace-write", project.line())], done.err


def test_a_warning_from_inside_an_optimizer_keeps_torchs_line(project):
    project.write("""
        import warnings
        weight = nn.Parameter(torch.ones(2))
        optimizer = torch.optim.SGD([weight], 0.1)
        optimizer.param_groups[0]["params"].append(weight * 2)
        weight.sum().backward()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            optimizer.step()
        print([(one.filename, one.lineno) for one in caught])
    """)
    assert "sgd.py" in project.python("train.py").out
    assert project.gradwhy("run", "train.py").out == project.python("train.py").out
