"""Ranks whose weights part, in real jobs of two processes. One job trains many models, as a launch takes seconds."""

import json
import os
import socket
import textwrap

import pytest
import torch
from support.frameworks import needs_fsdp

pytestmark = pytest.mark.skipif(not torch.distributed.is_gloo_available(), reason="this torch has no gloo")

JOB = """
import contextlib, json, os, sys, time
import gradwhy, torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
dist.init_process_group("gloo")
rank = dist.get_rank()
def make():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
{functions}
for name in {names}:
    with {watch} as watch:
        globals()[name]()
    if watch:
        found = [[one.rule, one.cause.line, one.evidence["update"]] for one in watch.findings]
        os.write(1, json.dumps([name, found, watch.summary.recording_failed]).encode() + b"\\n")
    dist.barrier()
time.sleep(0.2)
dist.destroy_process_group()
"""
TRAINING = """
def {name}():
    net = make()  # {name}: made
    {wrap}
    optimizer = torch.optim.SGD(net.parameters(), lr={rate})
    torch.manual_seed(1 + rank)
    for step in range(1, 41):
        x = torch.randn(8, 4)
        optimizer.zero_grad()
        with {block}:  # {name}: block
            ({call} - x[:, :1]).square().mean().backward()  # {name}: call
        {between}  # {name}: between
        optimizer.step()  # {name}: update
        {after}  # {name}: after
"""
PARTS = {
    "wrap": "model = DDP(net)",
    "rate": "0.05",
    "block": "contextlib.nullcontext()",
    "call": "model(x)",
    "between": "pass",
    "after": "pass",
}
SHARD = "from torch.distributed.fsdp import fully_shard; model = net; fully_shard(net[0])"
AVERAGE = "[(p.data.mul_(0.5), dist.all_reduce(p.data)) for p in net.parameters() if step % 7 == 0]"
# The parts, and for a fault the line and the first update after which the ranks were seen to differ.
UNDER_DDP = {
    "bypass": ({"call": "net(x)"}, "call", 1),
    "clip": ({"between": "rank or nn.utils.clip_grad_norm_(net[2].parameters(), 0.01)"}, "between", 1),
    "write": ({"after": "step == 20 and rank and net[0].bias.data.add_(1)"}, "after", 24),
    "rates": ({"rate": "0.05 * (1 + rank)"}, "update", 1),
    "unsynced": ({"block": "model.no_sync()"}, "block", 1),
    "outside": ({"wrap": "model = nn.Sequential(DDP(net[:2]), net[2])"}, "made", 1),
    "sound": ({"between": "nn.utils.clip_grad_norm_(net.parameters(), 0.01)"},),
    "averaged": ({"block": "model.no_sync()", "after": AVERAGE},),
    "broadcast": (
        {"call": "net(x)", "after": "[dist.broadcast(p.data, 0) for p in net.parameters() if step % 10 == 5]"},
    ),
    "experts": ({"wrap": "net[2].bias.data += rank; model = nn.Sequential(DDP(net[:2]), net[2])"},),
    "ensemble": ({"wrap": "model = net"},),
}
UNDER_FSDP = {
    "root_left_out": ({"wrap": SHARD}, "made", 1),
    "sharded": ({"wrap": SHARD + "; fully_shard(net)"},),
}


def launch(project, temporary, trainings, watch, *words):
    functions = (TRAINING.format(name=name, **PARTS | parts) for name, (parts, *_) in trainings.items())
    project.write(JOB.format(functions=textwrap.dedent("".join(functions)), names=list(trainings), watch=watch))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    launcher = "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-port", port
    done = project.spawn(*launcher, *words, "train.py", env={"MASTER_ADDR": "127.0.0.1", "TMPDIR": str(temporary)})
    assert done.status == 0 and "bug in gradwhy" not in done.err, done.err
    assert not [name for _, folders, _ in os.walk(temporary) for name in folders if "gradwhy" in name]
    return done


@pytest.mark.parametrize(
    "trainings", [UNDER_DDP, pytest.param(UNDER_FSDP, marks=pytest.mark.slow)], ids=["DDP", "FSDP2"]
)
def test_in_watch_blocks(trainings, project, tmp_path_factory):
    if trainings is UNDER_FSDP:
        needs_fsdp()
    done = launch(project, tmp_path_factory.mktemp("temporary"), trainings, "gradwhy.watch(quiet=True)")
    found = {name: set() for name in trainings}
    for name, findings, has_failed in map(
        json.loads, (line for line in done.out.splitlines() if line.startswith('["'))
    ):
        found[name] |= set(map(tuple, findings))
        assert not has_failed
    wanted = {name: set() for name in trainings}
    for name, (_, *fault) in trainings.items():
        if fault:
            wanted[name] = {("ranks-diverge", project.line(f"# {name}: {fault[0]}"), fault[1])}
    assert found == wanted


def test_under_run_the_job_has_one_finding(project, tmp_path_factory):
    words, trainings = ("-m", "gradwhy", "run", "--json", "out.json"), {"clip": UNDER_DDP["clip"]}
    done = launch(project, tmp_path_factory.mktemp("temporary"), trainings, "contextlib.nullcontext()", *words)
    (finding,) = json.loads(project.read("out.json"))["findings"]
    assert (finding["rule"], finding["cause"]["line"]) == ("ranks-diverge", project.line("# clip: between"))
    assert done.err.count("error[ranks-diverge]") == 1 and "only on rank 0" in done.err
