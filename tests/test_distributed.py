"""Jobs of two processes, with real launchers and gloo on loopback."""

import json
import os
import socket
import sys

import pytest
import torch
from support.frameworks import needs_fsdp
from support.speed import slow_except

pytestmark = pytest.mark.skipif(not torch.distributed.is_gloo_available(), reason="this torch has no gloo")

JOB = """
import os, sys, time
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.extra = nn.Linear(4, 4)
        self.state = torch.zeros(8, 4)
        self.register_buffer("scale", torch.ones(4))
    def forward(self, x, step):
        x = self.norm(self.body(x))
        {forward}
        return x

def train(rank):
    dist.init_process_group("gloo", rank=rank, world_size=2)
    net = Net()
    {wrap}
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    for step in range(24):
        loss = net(torch.randn(8, 4) + rank, step).pow(2).mean()
        optimizer.zero_grad()
        {backward}
        optimizer.step()
    os.write(1, f"rank {{rank}} {{loss.item()!r}}\\n".encode())
    dist.barrier()
    time.sleep(0.2)  # torch 2.4 hangs if a group is freed while gloo's thread waits for the GIL
    dist.destroy_process_group()

if __name__ == "__main__":
    {start}
"""
PARTS = {
    "forward": "x = self.extra(x)",
    "wrap": "net = DistributedDataParallel(net)",
    "backward": "loss.backward()",
    "start": "train(int(os.environ['RANK']))",
}
CARRIES = "x = self.state = self.extra(x + self.state).tanh()  # to blame"
FSDP = "from torch.distributed.fsdp import fully_shard; fully_shard(net.body); fully_shard(net)"
SPAWN = "torch.multiprocessing.spawn(train, nprocs=2)"
WATCHED = ("-m", "gradwhy", "run", "--json", "out.json", "--sarif", "out.sarif", "--html", "out.html")


@pytest.fixture
def launch(project, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")

    def start(launcher="torchrun", watched=True, **parts):
        project.write(JOB.format(**PARTS | parts))
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = str(probe.getsockname()[1])
        words = {
            "torchrun": ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-port", port],
            "launch": ["-m", "torch.distributed.launch", "--nproc-per-node", "2", "--master-port", port],
            "wrapper": [
                *("-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-port", port),
                *("--no-python", "sh", "-c", '"$@"; exit $?', "wrapper", sys.executable),
            ],
            "accelerate": [
                *("-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"),
                *("--main_process_port", port),
            ],
            "python": [],
        }[launcher]
        env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "TMPDIR": str(temporary)}
        done = project.spawn(*words, *WATCHED * watched, "train.py", env=env)
        assert "bug in gradwhy" not in done.err
        assert not [name for name in (*os.listdir(temporary), *os.listdir(project.folder)) if "gradwhy" in name]
        done.results = sorted(line for line in done.out.splitlines() if line.startswith("rank"))
        if watched:
            done.findings = json.loads(project.read("out.json"))["findings"]
            done.places = [(f["rule"], f["cause"]["line"], f["ranks"]) for f in done.findings]
        return done

    return start


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [PARTS["wrap"], FSDP], ids=["DDP", "FSDP2"])
def test_a_correct_job_is_quiet_and_unchanged(launch, wrap):
    if wrap == FSDP:
        needs_fsdp()
    done = launch(wrap=wrap)
    assert (done.status, done.findings) == (0, []), done.err
    assert done.err.count("gradwhy: no faults found in 24 steps") == 1
    assert len(done.results) == 2 and done.results == launch(watched=False, wrap=wrap).results


@pytest.mark.slow
def test_the_first_fsdp_is_a_blind_spot_and_draws_no_finding(launch):
    needs_fsdp()  # an older torch has neither on the CPU
    options = "device_id=torch.device('cpu'), use_orig_params=True"
    done = launch(wrap=f"import torch.distributed.fsdp as fsdp; net = fsdp.FullyShardedDataParallel(net, {options})")
    assert (done.status, done.findings) == (0, []), done.err
    assert "incomplete check" in done.err and "FullyShardedDataParallel joins parameters" in done.err


@pytest.mark.parametrize(
    ("launcher", "parts"),
    [
        ("torchrun", {}),
        pytest.param("torchrun", {"wrap": FSDP}, marks=pytest.mark.slow),
        pytest.param("python", {"start": SPAWN}, marks=pytest.mark.slow),
        pytest.param("accelerate", {}, marks=pytest.mark.slow),
        pytest.param("wrapper", {}, marks=pytest.mark.slow),
        pytest.param(
            "launch", {"start": "train(int(sys.argv[1].removeprefix('--local-rank=')))"}, marks=pytest.mark.slow
        ),
    ],
    ids=["DDP", "FSDP2", "spawn", "accelerate", "wrapper", "launch"],
)
def test_equal_findings_are_merged(launch, project, launcher, parts):
    if "wrap" in parts:
        needs_fsdp()
    if launcher == "accelerate":
        pytest.importorskip("accelerate")
    done = launch(launcher, forward=CARRIES, **parts)
    assert done.places == [("carried-state", project.line(), [0, 1])], done.err
    assert done.err.count("error[carried-state]") == 1 and "ranks 0, 1" in done.err
    assert len(json.loads(project.read("out.sarif"))["runs"][0]["results"]) == 1
    assert project.read("out.html").count("error[carried-state]") == 1


@pytest.mark.slow
def test_a_fault_on_one_rank_survives_the_kill(launch, project):
    done = launch(forward="x = self.extra(x).tanh()\n        if dist.get_rank() == 1:\n            x += 1  # to blame")
    assert done.places == [("inplace-write", project.line(), [1])], done.err


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "function"), [("nan-gradient", "sqrt"), ("nan-loss", "log")])
def test_a_nan_is_blamed_on_the_rank_that_made_it(launch, project, rule, function):
    is_bad = "(step, dist.get_rank()) == (19, 1)"
    done = launch(forward=f"x = (self.extra(x).sigmoid() * (1 - ({is_bad}))).{function}()  # to blame")
    assert done.places == [(rule, project.line(), [1])], done.err
    assert done.findings[0]["evidence"]["step"] == 20 and done.err.count("error[") == 1


STANDING_STILL = """x = x.sign()  # no slope
        state, total = torch.zeros(8, 4), 0
        for noise in torch.randn(5, 8, 4):
            state = self.extra(x + noise + state).tanh()
            total = total + self.head(state) * noise
            state = state.detach()  # cut
        x = total"""


@pytest.mark.slow
def test_the_other_faults_in_the_values(launch, project):
    wrap, backward = (
        "net.head = nn.Linear(4, 4); " + PARTS["wrap"],
        "loss.backward(); optimizer.param_groups[0]['lr'] = 0",
    )
    done = launch(forward=STANDING_STILL, wrap=wrap, backward=backward)
    lines = {"zero-gradient": "# no slope", "cut-recurrence": "# cut", "stalled-update": "optimizer.step"}
    assert sorted(done.places) == sorted((rule, project.line(text), [0, 1]) for rule, text in lines.items()), done.err


DDP_FAULTS = {
    "skipped layer": (
        "starved-parameter",
        "`extra.weight`",
        {"forward": "if step < 3:  # to blame\n            x = self.extra(x)"},
    ),
    "ready twice": (
        "shared-graph",
        "use_reentrant=False",
        {"forward": "for _ in range(2):\n            x = checkpoint(self.extra, x, use_reentrant=True)  # to blame"},
    ),
    "broadcast": (
        "inplace-write",
        "broadcast_buffers=False",
        {
            "forward": "x = self.extra(x) * self.scale",
            "backward": "other = net(torch.randn(8, 4), step)  # to blame\n        (loss + other.mean()).backward()",
        },
    ),
}
RELEASED = {
    "skipped layer": ({"cut", "backward", "needed"}, {"parameters": ["extra.weight", "extra.bias"]}),
    "ready twice": ({"made", "needed"}, {"retain_graph_is_right": False}),
    "broadcast": ({"write", "needed"}, {}),
}


@pytest.mark.parametrize("fault", slow_except(DDP_FAULTS, ["skipped layer"]))
def test_failures_that_ddp_adds(launch, project, fault):
    rule, words, parts = DDP_FAULTS[fault]
    done = launch(**parts)
    if fault == "broadcast" and done.status == 0:  # newer versions of torch allow it
        assert done.findings == []
        return
    assert [place[:2] for place in done.places] == [(rule, project.line())], done.err
    assert words in json.dumps(done.findings)
    (finding,), (roles, evidence) = done.findings, RELEASED[fault]
    assert roles <= {place["role"] for place in finding["related"]}
    assert finding["evidence"] | evidence | {"distributed": True} == finding["evidence"]
