"""Every rule, the map and `fix` under FSDP2, which keeps two parameters for each weight."""

import json
import socket

import pytest
from support import devices, forking, internals, labelled
from support.frameworks import needs_fsdp

FSDP = ("torch.distributed.fsdp", "torch.distributed.tensor")
FOR_EACH_RULE = {
    "accumulated-loss": "ranker-micro-batches",
    "attached-export": "slide-attention-percentiles",
    "carried-state": "core-lstm-state",
    "growing-graph": "class-prototypes-retained",
    "held-graph": "activation-monitor-hooks",
    "inference-tensor": "bandit-pricing",
    "inplace-write": "attention-zeroed-after-softmax",
    "needless-retain": "core-retain-everywhere",
    "non-leaf": "attack-output-grad-is-none",
    "non-scalar-loss": "rank-loss-left-per-sample",
    "severed-graph": "deblur-perceptual-term-no-grad",
    "shared-graph": "core-two-losses",
    "stale-gradient": "accumulation-wiped-each-microbatch",
    "stale-precompute": "core-embedding-outside",
    "starved-parameter": "random-target-in-optimizer",
    "step-before-backward": "core-fused-step",
    "untrained-parameter": "forgotten-layer-with-logger",
    "unused-input": "derivative-by-a-fresh-slice",
    "wasted-backward": "teacher-only-in-eval-mode",
    **labelled.ON_VALUES,
    **labelled.WITH_A_WHOLE_GRAPH,
    "ineffective-clipping": "twin-critic-copy-paste",
    "nan-gradient": "entropy-bonus-over-illegal-cards",
    "future-leak": "block-summary-sees-ahead",
}
NEED_GATHERED_WEIGHTS = ("mixed-samples", "future-leak")  # for a replay, and FSDP has freed them by then
ALONE = """
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
mesh = dist.device_mesh.init_device_mesh("cpu", (1,))
net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
{shard}
optimizer = torch.optim.Adam({held}.parameters(), 1e-3)  # the optimizer
for step in range(40):
    out = net(torch.randn(16, 8))
    fit = (out - 1).pow(2).mean()
    penalty = out.abs().mean()
    {clear}
    (fit + 0.1 * penalty).backward()
    optimizer.step()  # the update
"""
PARTS = {
    "shard": "fully_shard(net[0], mesh=mesh), fully_shard(net, mesh=mesh)",
    "held": "net",
    "clear": "optimizer.zero_grad()",
}


@pytest.fixture(autouse=True)
def sharded(project):
    needs_fsdp()
    project.preload = FSDP


def test_each_rule_has_a_case():
    assert sorted([*FOR_EACH_RULE, "ranks-diverge"]) == sorted(internals.rule_names())  # see test_ranks.py


@pytest.mark.slow
@pytest.mark.parametrize("rule", FOR_EACH_RULE)
def test_a_fault_or_its_blind_spot_is_named_with_every_layer_sharded(case, rule):
    project, wanted = case(FOR_EACH_RULE[rule]), labelled.labels(labelled.CASES / FOR_EACH_RULE[rule])
    project.gradwhy = lambda *words, env: forking.forked(project.folder, devices.run_on, "shards", *words, preload=FSDP)
    done = project.report()
    if rule in NEED_GATHERED_WEIGHTS:
        assert "incomplete check" in done.err and "was not tested for mixed samples and leaks of the future" in done.err
    else:
        assert done.findings and all(labelled.matched(finding, wanted) for finding in done.findings), done.err


@pytest.mark.parametrize(
    ("parts", "rule", "marker"),
    [({"held": "net[2]"}, "untrained-parameter", "# the optimizer"), ({"clear": ""}, "stale-gradient", "# the update")],
    ids=["forgotten layer", "never cleared"],
)
def test_a_silent_fault_is_found_and_repaired(project, parts, rule, marker):
    assert project.write(ALONE.format(**PARTS | parts)).report().places == [(rule, project.line(marker))]
    done = project.gradwhy("fix", "--apply", "train.py")
    again = project.report()
    assert done.status == 0 and again.findings == [], done.err
    assert "161 of 161 weights learn" in again.err


def test_the_map_is_that_of_the_unsharded_model(project):
    def rows(**parts):
        done = project.write(ALONE.format(**PARTS | {"held": "net[2]"} | parts)).report("map")
        return {row["name"]: (row["state"], row["gradients"]) for row in done.document["gradient_map"]["parameters"]}

    whole = rows(shard="")
    assert whole["net[0].weight"][0] == "not-updated" and all(whole["net[2].weight"][1].values())
    assert rows() == {name: (state, pytest.approx(norms, rel=1e-4)) for name, (state, norms) in whole.items()}


ON_TWO_RANKS = """
import json, gradwhy, torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
dist.init_process_group("gloo")

class Net(nn.Module):
    def __init__(self, between):
        super().__init__()
        self.table, self.body, self.head = nn.Embedding(8, 4), nn.Linear(4, 4), nn.Linear(4, 1)
        self.gain, self.between = nn.Parameter(torch.ones(4)), between
    def forward(self, tokens):
        return self.head(self.between(self, self.body(self.table(tokens)) * self.gain))

def build(between=lambda net, x: x.tanh(), **options):
    net = Net(between)
    for part in (net.table, net.body, net):
        fully_shard(part, reshard_after_forward=True, **options)
    return net

def train(net, held=None, clears=True, passes=1, rate=0.01):
    optimizer = torch.optim.SGD((held or net).parameters(), rate)
    for step in range(24):
        for part in range(passes):
            net.set_requires_gradient_sync(part == passes - 1)
            # Rank 1's rows of the table get only zeros, and its shard of the head is empty.
            (net(torch.randint(4, (6,))).float() - 1).pow(2).mean().backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        if clears:
            optimizer.zero_grad()
    return net

early = train(build())
runs = {
    "correct": lambda: train(build()),
    "accumulated": lambda: train(build(), passes=3),
    "mixed precision": lambda: train(build(mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))),
    "watched late": lambda: train(early, clears=False),
    "never cleared": lambda: train(build(), clears=False),
    "forgotten": lambda: train(net := build(), held=net.body),
    "rounded": lambda: train(build(lambda net, x: x.round())),
    "no rate": lambda: train(build(), rate=0.0),
    "bad slope": lambda: train(build(lambda net, x: (x * 0).sqrt())),
    "bad loss": lambda: train(build(lambda net, x: (x - 9).log() / net.gain)),
}
def state_of(part):
    try:
        return gradwhy.why(part).state
    except RuntimeError as error:
        return "unread" if "could not be read" in str(error) else str(error)

seen = {}
for name, run in runs.items():
    with gradwhy.watch(quiet=True) as watch:
        net = run()
        states = [state_of(part) for part in (net.body, net.table, net.head)]
    seen[name] = sorted({finding.rule for finding in watch.findings}), states, watch.summary.recording_failed
json.dump(seen, open(f"{dist.get_rank()}.json", "w"))
dist.barrier()
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_weights_that_are_spread_over_two_ranks(project):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-port", port)
    done = project.write(ON_TWO_RANKS).spawn(*torchrun, "train.py", env={"MASTER_ADDR": "127.0.0.1"})
    assert done.status == 0, done.err
    for rank in (0, 1):
        seen = json.loads(project.read(f"{rank}.json"))
        assert not any(failed for _, _, failed in seen.values()), done.err
        assert {name: rules for name, (rules, _, _) in seen.items() if rules} == {
            "watched late": ["stale-gradient"],
            "never cleared": ["stale-gradient"],
            "forgotten": ["untrained-parameter"],
            "rounded": ["zero-gradient"],
            "no rate": ["stalled-update"],
            "bad slope": ["nan-gradient"],
            "bad loss": ["nan-loss"],
        }
        states = [seen[name][1] for name in ("correct", "forgotten", "rounded")]
        own = ("trained", "unread")[rank]
        assert states == [
            ["trained", own, own],
            ["trained", "not-updated", ("not-updated", "unread")[rank]],
            ["zero-gradient", "zero-gradient", own],
        ]
