"""`gradwhy map` as a command: its table, when it stops, and what it says when things go wrong."""

import json
import re
from pathlib import Path

import pytest
from support import internals
from support.maps import Map
from support.notebook_tools import write_notebook
from support.programs import CARRIED, ENDLESS, LOOP, NET, PARTS, PRELUDE

ROOT = Path(__file__).parent.parent


def test_the_example_prints_what_the_manual_shows(project):
    (project.folder / "examples").mkdir()
    project.write((ROOT / "examples/idle_parts.py").read_text(), "examples/idle_parts.py", prelude="")
    done = project.gradwhy("map", "examples/idle_parts.py")
    assert done.status == 0 and "zero gradient" in done.out and done.out in (ROOT / "README.md").read_text()


def test_the_json(project):
    found = Map(project.write(PARTS + ENDLESS))
    assert (found.done.status, found.done.document["schema"], found.done.findings) == (0, 1, [])
    assert [(t["name"], t["file"], t["line"]) for t in found.document["terms"]] == [
        (name, "train.py", project.line(f"{name} =")) for name in ("fit", "penalty")
    ]
    coder = found.parameters["net.coder.weight"]
    assert (coder["elements"], coder["state"], coder["gradients"]) == (
        16,
        "zero-gradient",
        {"fit": 0.0, "penalty": None},
    )
    assert (coder["cause"]["file"], coder["cause"]["line"]) == ("train.py", project.line(".round()"))
    assert [row["cause"] is None for row in found.parameters.values()] == [False] * 8 + [True] * 2


def test_json_stays_valid_where_a_gradient_is_not_finite(project):
    Map(project.write(NET + LOOP.replace(".square()", ".mul(0).sqrt()")))
    document = json.loads(project.read("report.json"), parse_constant=pytest.fail)
    assert document["gradient_map"]["parameters"][0]["gradients"] == {"loss": "NaN"}


@pytest.mark.parametrize(("options", "updates"), [((), 5), (("--steps", "2"), 2), (("--steps", "300"), 300)])
def test_an_endless_loop_is_stopped(project, options, updates):
    found = Map(project.write(NET + LOOP.replace("for step in range(20)", "while True")), *options)
    assert (found.document["updates"], found.document["passes"], found.states()) == (updates, updates, {"trained"})


@pytest.mark.parametrize("options", [(), ("--steps", "3")])
def test_an_endless_loop_without_updates_is_stopped(project, options):
    found = Map(project.write(NET + "while True:\n    net(data).sum().backward()"), *options)
    assert found.states() == {"not-updated"} and found.document["passes"] < 300


LATE = """
side = nn.Linear(3, 1)
optimizer.add_param_group(dict(params=side.parameters()))
for step in range(1000):
    optimizer.zero_grad()
    fit = net(data).square().mean()
    {}
    optimizer.step()
"""


def test_a_call_that_comes_late_is_awaited_named_or_reached_with_steps(project):
    late = "fit.backward()\n    if step >= {}:\n        side(data).sum().backward()  # to blame"
    assert Map(project.write(NET + LATE.format(late.format(40)))).states() == {"trained"}
    missed = Map(project.write(NET + LATE.format(late.format(200))))
    assert missed.states("side") == {"no-gradient"}
    assert missed.document["notes"] == [f"the backward call on line {project.line()} did not run in these steps"]
    assert Map(project, "--steps", "220").states() == {"trained"}


def test_steps_sees_a_weight_that_wakes_up_late(project):
    late = "aside = side(data).square().mean()\n    (fit + (step >= 180) * aside).backward()"
    assert Map(project.write(NET + LATE.format(late))).states("side") == {"zero-gradient"}
    assert Map(project, "--steps", "190").states() == {"trained"}


def test_the_users_files_are_left_alone(project):
    project.write("old", "weights.pt", prelude="").write(NET + "torch.save(net, 'weights.pt')\nopen('log', 'w')" + LOOP)
    assert project.gradwhy("map", "train.py").status == 0
    assert (sorted(file.name for file in project.folder.iterdir()), project.read("weights.pt")) == (
        ["train.py", "weights.pt"],
        "old",
    )


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("print(1)", "no backward pass ran"),
        ("1 / 0", "ZeroDivisionError"),
        ("torch.ones(1).backward()", "gradwhy run train.py"),
    ],
)
def test_without_a_backward_pass_it_exits_with_1(project, source, words):
    found = Map(project.write(source))
    assert (found.done.status, found.done.out, found.parameters) == (1, "", {}) and words in found.done.err


@pytest.mark.parametrize("words", ["", "absent.py", "--steps 0 train.py", "--sarif x train.py", "--json no/x train.py"])
def test_a_wrong_call_exits_with_2(project, words):
    done = project.write(NET + LOOP).gradwhy("map", *words.split())
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)


def test_a_crash_leaves_the_map_of_the_steps_before_it(project):
    found = Map(project.write(CARRIED))
    assert (found.done.status, found.document["passes"], found.states()) == (0, 1, {"trained"})
    assert "the program failed with RuntimeError" in found.done.out and "gradwhy run train.py" in found.done.out


def test_a_program_that_never_trains_is_stopped_by_the_timeout(project):
    done = project.write("import time; time.sleep(60)").gradwhy("map", "--timeout", "0.5", "train.py")
    assert done.status == 1 and "no backward pass in 0.5 s" in done.err


ONCE = """
class Once(torch.autograd.Function):
    forward = staticmethod(lambda context, t: (setattr(context, "left", [1]), t.clone())[1])
    backward = staticmethod(lambda context, gradient: gradient * context.left.pop())
for step in range(20):
    out = Once.apply(net(data))
    fit, size = out.square().mean(), out.abs().mean()
    (fit + size).backward()
    optimizer.step()
"""


def test_a_program_that_does_not_survive_an_extra_pass_is_mapped_without(project):
    found = Map(project.write(NET + ONCE))
    assert found.states() == {"trained"} and "does not survive an extra backward pass" in found.done.out
    assert found.parameters["net[0].weight"]["gradients"] == {"fit": "unmeasured", "size": "unmeasured"}


def test_modules_notebooks_and_arguments(project):
    project.write("import sys; assert sys.argv[1:] == ['--json', 'x']" + NET + LOOP)
    assert "24 of 24 weights are trained" in project.gradwhy("map", "-m", "train", "--json", "x").out
    write_notebook(project.folder / "train.ipynb", [PRELUDE, "%load_ext gradwhy" + PARTS, ENDLESS])
    cause = Map(project, target="train.ipynb").parameters["net.gate.bias"]["cause"]
    assert (cause["file"], cause["cell"], cause["line"]) == ("train.ipynb", 2, 9)


@pytest.mark.parametrize("verb", ["run", "fix", "map"])
def test_a_notebook_that_asks_still_runs_as_a_file(project, verb):
    cells = [
        PRELUDE + "%load_ext gradwhy",
        NET + LOOP,
        "%gradwhy why net\n%gradwhy map\nimport gradwhy; gradwhy.why(net)",
    ]
    write_notebook(project.folder / "train.ipynb", cells)
    done = project.gradwhy(verb, "train.ipynb")
    assert done.status == 0 and "Error" not in done.err, done.err


def test_without_forking(project):
    done = project.write(NET + LOOP).spawn("-m", "gradwhy", "map", "train.py", env={"GRADWHY_NO_FORK": "1"})
    assert done.status == 0 and "24 of 24 weights are trained" in done.out, done.err


LARGE = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down, self.gate = nn.LayerNorm(2), nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2)
        self.cuts = False
    def forward(self, x):
        gate = self.gate(x).sigmoid()
        return x + self.down(self.up(self.norm(x + x.flip(0)) + x)) * (gate.detach() if self.cuts else gate) / 50
net = nn.Sequential(*(Block() for _ in range(125)))
net[77].cuts = True
for block in net[{frozen}]:
    block.up.requires_grad_(False)
optimizer, data = torch.optim.Adam(net.parameters()), torch.randn(4, 2)
"""


@pytest.mark.parametrize("frozen", [":", "3:50", "::3"])
def test_a_thousand_tensors_fit_a_screen_and_the_exception_keeps_its_row(project, frozen):
    found = Map(project.write(LARGE.format(frozen=frozen) + LOOP), "--steps", "2")
    lines = found.done.out.splitlines()
    assert len(found.parameters) == 1000 and len(lines) <= 30, found.done.out
    assert [line.split()[:2] for line in lines if "no gradient" in line] == [["net[77].gate", "6"]]
    counts = [int(re.search(r"  ([\d,]+)  ", line)[1].replace(",", "")) for line in lines if line.startswith("net")]
    assert sum(counts) == 125 * 22


def test_names_cannot_steer_the_terminal_and_a_narrow_one_is_respected(project):
    source = PARTS.replace(
        "return fit + 0.1 * penalty", r"both = {'\x1b[2J': fit, 'b': penalty}; return sum(both.values())"
    )
    done = project.write(source + ENDLESS).gradwhy("map", "train.py", env={"COLUMNS": "60"})
    assert "\x1b" not in done.out and r"\x1b[2J" in done.out
    assert max(len(line) for line in done.out.splitlines()[:-1]) <= 60


def test_a_bug_of_ours_ends_the_trial_and_is_named(project):
    done = project.write(PARTS + internals.BREAK_THE_RECORDER + ENDLESS).gradwhy(
        "map", "train.py", env={"GRADWHY_DEBUG": ""}
    )
    assert (done.status, done.out) == (1, "") and "a bug in gradwhy" in done.err


# So many nodes that only some steps are inspected.
HEAVY = LATE.replace("net(data).square()", "sum(net(data) for _ in range(400)).square()")


@pytest.mark.parametrize(
    ("late", "terms"),
    [
        (
            "fit.backward()\n    if step % 30 == 29:\n        rare = side(data).sum()\n        rare.backward()",
            ["fit", "rare"],
        ),
        ("rare = side(data).sum()\n    (fit + rare if step % 14 == 13 else fit).backward()", ["fit", "rare"]),
        ("rare = side(data).sum()\n    loss = fit + rare if step == 11 else fit\n    loss.backward()", ["fit", "loss"]),
    ],
    ids=["a rare call", "a rare term", "a term that comes once"],
)
def test_what_is_rare_is_seen_between_windows_too(project, late, terms):
    found = Map(project.write(NET + HEAVY.format(late)))
    assert found.states() == {"trained"} and found.fed_by("side") and len(found.terms) == len(terms), found.done.out
    assert list(found.terms)[1].startswith(terms[1]), found.done.out


def test_a_first_pass_that_fails_still_shows_what_is_frozen(project):
    body = NET + "net.requires_grad_(False)  # to blame" + LOOP
    found = Map(project.write("def main():" + body.replace("\n", "\n    ") + "\nmain()"))
    assert (found.done.status, found.cause("net[")[:2]) == (1, ("frozen", project.line()))
    assert f"frozen on line {project.line()}" in found.done.out
