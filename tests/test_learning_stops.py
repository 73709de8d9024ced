"""Learning that stops at some step, or that is only noise."""

import json
import re

import pytest
from support.maps import Map

STOPPED = {
    "autocast_around_loop": ("stale-precompute", "with torch.autocast", "copy of the weights from step 1", "0 of 178"),
    "one_update_is_lost": ("stalled-update", "opt.step()", "leave `m[0].weight` unchanged", "67 of 227"),
    "router_gets_noise": ("zero-gradient", "w / w.sum", "only rounding noise", "369 of 401"),
    "term_without_gradient": ("zero-gradient", "grad(net(x)", "has no curvature", "57 of 97"),
}
LATE_DEATH = """
net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
for step in range(1, 901):
    x = torch.rand(16, 4) - 0.5
    optimizer.zero_grad()
    (net(x) - x[:, :1]).square().mean().backward()  # to blame
    optimizer.step()
    if step == 500:
        net[0].bias.data.fill_(-50)
    if step == {revival}:
        net[0].bias.data.fill_(0)
"""


@pytest.mark.parametrize("name", STOPPED)
def test_it_is_named(name, staged):
    rule, line, words, learning = STOPPED[name]
    project = staged(f"stopped/{name}")
    done = project.report()
    assert done.places == [(rule, project.line(line))] and words in done.findings[0]["message"], done.err
    assert f"and {learning} weights learn" in done.err


def test_the_map_does_not_call_noise_training(staged):
    project = staged("stopped/router_gets_noise")
    project.write(project.read().replace(", bias=False", ""), prelude="")
    found = Map(project)
    state, line, message = found.cause("router")
    assert (state, line, len(found.under("router"))) == ("zero-gradient", project.line("w / w.sum"), 2)
    assert "rounding noise" in message and found.states("experts") == found.states("model[0]") == {"trained"}
    project.write(project.read().replace("topk(1", "topk(2").replace("w[rows]", "w[rows, :1]"), prelude="")
    assert Map(project).states() == {"trained"}


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("autocast_around_loop", "not sys.argv[1:]", "False"),
        ("router_gets_noise", "w / w.sum(-1, keepdim=True)", "2 * w"),
        ("term_without_gradient", "nn.ReLU()", "nn.Tanh()"),
        ("dead_network", "parameters(), 1.0", "parameters(), 0.001"),
    ],
)
def test_its_repair_is_quiet(name, old, new, staged):
    project = staged(f"stopped/{name}")
    assert old in project.read()
    done = project.write(project.read().replace(old, new), prelude="").report()
    assert (done.status, done.findings) == (0, []), done.err


def test_the_step_of_a_death_is_the_one_that_the_program_saw(staged):
    project = staged("stopped/dead_network")
    done = project.report()
    last = re.search(r"(\d+)\]", done.out.split("ones:")[1])[1]
    assert f"stopped learning after step {last}:" in done.findings[0]["message"], done.err
    assert "and 17 of 433 weights learn" in done.err and done.document["summary"]["weights_stopped"] > 400
    rows = Map(project, "--steps", "600").parameters
    assert rows["net[2].weight"]["dead_units"] == rows["net[2].weight"]["units"] == 16
    assert rows["net[0].weight"]["remark"].endswith(f"came in step {last}")
    assert "last seen" in rows["net[2].weight"]["remark"]


def test_a_death_between_two_looks_gets_no_exact_step(project):
    done = project.write(LATE_DEATH.format(revival=0)).report()
    assert done.places == [("zero-gradient", project.line())], done.err
    step = int(re.search(r"stopped learning by step (\d+)", done.findings[0]["message"])[1])
    assert 500 < step < 600 and "were not read" in " ".join(done.err.split())


def test_weights_whose_rate_has_fallen_to_zero_no_longer_learn(project):
    source = """
    net = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: max(0, 1 - step / 5))
    for step in range(80):
        optimizer.zero_grad()
        net(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()
        schedule.step()
    """
    done = project.write(source).report()
    assert [rule for rule, _ in done.places] == ["stalled-update"] and "and 0 of 5 weights learn" in done.err


@pytest.mark.parametrize(("length", "is_moved"), [("epochs", True), ("len(batches)", False)])
def test_a_schedule_that_counts_batches_is_not_moved_to_the_epoch(project, length, is_moved):
    source = f"""
    epochs, batches = 10, torch.randn(10, 8, 4)
    net = nn.Linear(len(batches[0, 0]), 1)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    total = {length}
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=total)
    for epoch in range(epochs):
        for x in batches:
            optimizer.zero_grad()
            net(x).square().mean().backward()
            optimizer.step()
            schedule.step()
    """
    (finding,) = project.write(source).report().findings
    assert any(advice.get("edits") for advice in finding["help"]) == is_moved


def test_units_that_come_back_are_no_fault(project):
    assert project.write(LATE_DEATH.format(revival=700)).report().findings == []


def test_the_map_measures_updates_dead_units_and_terms(project):
    source = """
    net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
    net[0].bias.data[:2] = -50
    net[0].bias.data[2:] = 5
    optimizer = torch.optim.SGD(net.parameters(), lr=0.001)
    x, seen = torch.rand(16, 4), []
    for step in range(5):
        fit, size = net(x).square().mean(), net[2].weight.abs().sum()
        before = net[2].weight.detach().clone()
        optimizer.zero_grad()
        (fit + 0.1 * size).backward()
        optimizer.step()
        seen.append([fit.item(), size.item(), ((net[2].weight - before).norm() / before.norm()).item()])
    print(seen)
    """
    seen = json.loads(project.write(source).python("train.py").out)
    found = Map(project)
    assert (found.parameters["net[0].weight"]["dead_units"], found.parameters["net[0].weight"]["units"]) == (2, 8)
    assert found.parameters["net[2].weight"]["moved"] == pytest.approx(seen[-1][2], rel=1e-3)
    for at, term in enumerate(found.document["terms"]):
        assert dict(term["values"]) == pytest.approx({step: row[at] for step, row in enumerate(seen, 1)})


def test_frozen_layers_share_the_last_row(project):
    source = """
    net = nn.Sequential(*(nn.Linear(4, 4) for _ in range(6)))
    for layer in net[::2]:
        layer.requires_grad_(False)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    while True:
        optimizer.zero_grad()
        net(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()
    """
    rows = [
        line for line in project.write(source).gradwhy("map", "train.py").out.splitlines() if line.startswith("net")
    ]
    assert ["frozen" in row for row in rows] == [False, False, False, True] and "3 parts" in rows[-1]
