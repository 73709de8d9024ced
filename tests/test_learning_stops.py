"""Learning that stops at some step, or that is only noise."""

import json
import re

import pytest
from support.maps import Map

STOPPED = {
    "autocast_around_loop": ("stale-precompute", "with torch.autocast", "copy of the weights from step 1"),
    "one_update_is_lost": ("stalled-update", "opt.step()", "leave `m[0].weight` unchanged"),
    "router_gets_noise": ("zero-gradient", "w / w.sum", "only rounding noise"),
    "term_without_gradient": ("zero-gradient", "grad(net(x)", "has no curvature"),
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
    rule, line, words = STOPPED[name]
    project = staged(f"stopped/{name}")
    done = project.report()
    assert done.places == [(rule, project.line(line))] and words in done.findings[0]["message"], done.err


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
    rows = Map(project, "--steps", "600").parameters
    assert rows["net[0].weight"]["remark"].endswith(f"came in step {last}")
    assert "last seen" in rows["net[2].weight"]["remark"]


def test_a_death_between_two_looks_gets_no_exact_step(project):
    done = project.write(LATE_DEATH.format(revival=0)).report()
    assert done.places == [("zero-gradient", project.line())], done.err
    step = int(re.search(r"stopped learning by step (\d+)", done.findings[0]["message"])[1])
    assert 500 < step < 600 and "were not read" in " ".join(done.err.split())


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
