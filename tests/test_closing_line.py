"""The last line of `gradwhy run` says what was seen of the steps, the loss and the weights."""

import re

import pytest
from support.programs import LOOP, NET

RUNS = {
    "all": ("", "24 of 24 weights learn"),
    "frozen": ("net[0].requires_grad_(False)", "12 of 24 weights learn; 12 are frozen"),
    "a group at rate 0": (
        "optimizer = torch.optim.SGD([dict(params=net[0].parameters(), lr=0), dict(params=net[2].parameters())], 0.01)",
        "12 of 24 weights learn; `gradwhy map` shows why the rest do not",
    ),
    "a dead input": ("data[:, 0] = 0", "21 of 24 weights learn"),
    "bfloat16, transposed": (
        "net.bfloat16(); data = data.bfloat16(); optimizer.param_groups[0]['lr'] = 9; data[:, 0] = 0\n"
        "net[0].weight.data = net[0].weight.data.t().contiguous().t()",
        "21 of 24 weights learn",
    ),
    "a dead input under weight decay": (
        "data[:, 0] = 0; optimizer = torch.optim.AdamW(net.parameters(), 0.1)",
        "21 of 24 weights learn",
    ),
    "a layer that only decays": (
        "net[2].weight.requires_grad_(False).zero_()\n"
        "optimizer = torch.optim.SGD(net.parameters(), 0.1, weight_decay=0.1)",
        "3 of 24 weights learn; 9 are frozen; `gradwhy map` shows why the rest do not",
    ),
    "a view with gaps": ("net[0].bias.data = torch.ones(6)[::2]", "24 of 24 weights learn"),
}


def closing(project, source):
    done = project.write(source).report()
    assert done.status == 0 and not done.findings, done.err
    line = r"gradwhy: .* [\d,]+ steps \([\d,]+ inspected\)[:,] the loss went from \S+ to \S+, and (.*)\n"
    return re.fullmatch(line, done.err)[1], done.document["summary"]


@pytest.mark.parametrize("name", RUNS)
def test_it_counts_the_weights_that_learn(project, name):
    setup, wanted = RUNS[name]
    assert closing(project, NET + setup + LOOP)[0] == wanted


def test_a_run_in_which_no_weight_changed_gets_no_all_clear(project):
    done = project.write(NET + "optimizer.param_groups[0]['lr'] = 0" + LOOP.replace("20", "5")).report()
    assert (done.status, done.findings) == (0, [])
    assert done.err.startswith("gradwhy: could not be checked: ") and "0 of 24 weights learn; " in done.err


PRINTS = """
scaler = torch.amp.GradScaler("cpu", enabled={scaled}, growth_interval=7)
for step in range({steps}):
    optimizer.zero_grad()
    loss = net(data).square().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    if step in (0, {steps} - 1):
        print(f"{{loss.item():.4g}}")
"""


@pytest.mark.parametrize(("steps", "scaled"), [(300, False), (30, True)])
def test_the_first_and_the_last_loss_are_the_programs_own(project, steps, scaled):
    done = project.write(NET + PRINTS.format(steps=steps, scaled=scaled)).report()
    summary, (first, last) = done.document["summary"], done.out.split()
    assert (summary["inspected_steps"] < steps) == (steps == 300)
    assert done.err == (
        f"gradwhy: no faults found in {steps} steps ({summary['inspected_steps']} inspected): "
        f"the loss went from {first} to {last}, and 24 of 24 weights learn\n"
    )


def test_the_json_has_the_same_counts(project):
    summary = closing(project, NET + RUNS["frozen"][0] + LOOP)[1]
    assert [summary[key] for key in ("weights", "weights_changed", "weights_frozen")] == [24, 12, 12]


LARGE = """
net = nn.Sequential(nn.Linear(2000, 1100).requires_grad_(False), nn.Linear(1100, 1100))
optimizer, data = torch.optim.Adam(net.parameters()), torch.randn(2, 2000)
"""
TABLE = """
net = nn.Embedding(100_000, 8)
optimizer, data = torch.optim.SGD(net.parameters(), 0.1), {}
"""


def test_millions(project):
    assert (
        closing(project, LARGE + LOOP.replace("20", "3"))[0]
        == "1.2 of 3.4 million weights learn; 2.2 million are frozen"
    )


def test_a_count_from_a_sample_says_so_and_misses_no_change(project):
    words, summary = closing(
        project, TABLE.format("torch.arange(25_000)") + LOOP.replace("20", "3").replace("mean", "sum")
    )
    assert words.startswith("about ") and summary["weights_changed"] == pytest.approx(200_000, rel=0.05)
    words, summary = closing(project, TABLE.format("torch.tensor([77])") + LOOP)
    assert words == "under 1% of 800,000 weights learn" and 0 < summary["weights_changed"] < 400


def test_a_model_that_is_gone_before_the_end_is_counted_as_last_seen(project):
    def in_main(steps):
        body = NET + RUNS["a dead input"][0] + LOOP.replace("20", steps)
        return closing(project, "def main():" + body.replace("\n", "\n    ") + "\nmain()")[0]

    assert in_main("20") == "21 of 24 weights learn"
    assert re.fullmatch(r"21 of 24 weights had learned by step \d{3}", in_main("900"))


def test_updates_by_hand(project):
    loop = LOOP.replace("optimizer.step()", "for p in net.parameters(): p.data -= 0.1 * p.grad").replace(
        "optimizer.z", "net.z"
    )
    assert closing(project, NET.replace("optimizer =", "# ") + loop)[0] == "24 of 24 weights learn"
