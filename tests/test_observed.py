"""What happened decides a finding, and not how the program spells it."""

import re
import sys

import pytest
import torch
from support import frameworks, internals, labelled
from support.maps import Map

OBSERVED = labelled.CASES.with_name("observed")
SAMPLE = """
    adapters-under-reentrant-checkpoint checkpointed-first-stage conv-gru-keeps-a-detached-frame
    critic-penalty-without-create-graph dice-on-thresholded-mask distillation-term-under-no-grad
    empty-batch-constant-loss feature-hook-detaches hard-triplets-through-numpy hook-bank-grad-accumulation
    lasso-term-from-state-dict prototypes-detached-too-early rotation-from-tensor-literal scoreboard-add-in-place
    session-gru-detached-each-click attack-inside-no-grad-eval validation-kept-every-fifty embedding-queue-after-warmup
""".split()
SAMPLE = [labelled.CASES / name for name in SAMPLE]


def assert_as_labelled(program, done):
    wanted = labelled.labels(program.parent) if program.name == "bug.py" else {}
    hits = [labelled.matched(finding, wanted) for finding in done.findings]
    assert all(hits) and set().union(*hits) == set(wanted), done.err


@pytest.mark.parametrize("program", labelled.programs("*.py", OBSERVED), ids=labelled.name_of)
def test_a_spelling_hides_no_fault_and_feigns_none(program, project):
    if "over-rows" in program.parent.name and not hasattr(torch._C._autograd.SavedTensor, "data"):
        pytest.skip("this torch does not show what a node has saved")
    frameworks.needing(project, "peft" if "peft" in program.read_text() else None)
    labelled.stage(program, project.folder)
    assert_as_labelled(program, project.report())


@pytest.mark.skipif(sys.version_info < (3, 11), reason="without columns, the calls of a line cannot be told apart")
@pytest.mark.parametrize("name", ["bug.py", "fixed.py"])
@pytest.mark.parametrize("folder", SAMPLE, ids=lambda folder: folder.name)
def test_calls_through_a_table_change_no_diagnosis(folder, name, project):
    for file in labelled.stage(folder / name, project.folder).glob("*.py"):
        file.write_text(labelled.indirect(file.read_text()))
    assert_as_labelled(folder / name, project.report())


@pytest.mark.parametrize(
    "name",
    ["severed-registry", "severed-torch-add", "severed-ctx-var", "held-bound", "palette-loss-after-helper-cut"],
)
def test_a_fault_is_reported_though_its_source_cannot_be_read(name, project):
    program = OBSERVED / name / "bug.py"
    labelled.stage(program, project.folder)
    project.write(project.read(), "program.py", prelude="")
    done = project.write(internals.HIDE_THE_SYNTAX + "import program\n").report()
    assert [rule for rule, _ in done.places] == list(labelled.labels(program.parent)), done.err


@pytest.mark.parametrize(
    ("change", "rule"),
    [("reload", "untrained-parameter"), ("head", "untrained-parameter"), ("nozero", "stale-gradient")],
)
def test_a_late_change_opens_a_window(staged, change, rule):
    done = staged("late_change").gradwhy("run", "--strict", "train.py", change, "1200", "1300")
    assert (done.status, re.findall(r"(?m)^\w+\[(.*?)\]", done.err)) == (1, [rule]), done.err


def test_a_layer_that_is_unfrozen_late_opens_a_window(project):
    done = project.write("""
        net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4).requires_grad_(False))
        optimizer = torch.optim.SGD(net[0].parameters(), 0.01)  # to blame
        for step in range(1300):
            if step == 1200:
                net[2].bias.requires_grad = True
            net.zero_grad()
            net(torch.randn(8, 4)).pow(2).mean().backward()
            optimizer.step()
    """).report()
    assert done.places == [("untrained-parameter", project.line())], done.err


def test_points_that_a_module_takes_derivatives_by_are_no_weights(project):
    done = project.write("""
        net = nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1))
        net.points = torch.rand(8, 1, requires_grad=True)
        optimizer = torch.optim.SGD(net.parameters(), 0.01)
        for step in range(30):
            (slope,) = torch.autograd.grad(net(net.points).sum(), net.points, create_graph=True)
            optimizer.zero_grad()
            (slope.pow(2).mean() + net(net.points).pow(2).mean()).backward()
            optimizer.step()
    """).report()
    assert done.findings == [], done.err


def test_an_optimizer_that_only_carries_settings_hides_no_update(staged):
    assert Map(staged("optimizer_as_template")).states("model") == {"trained"}


def test_a_rate_of_zero_from_a_checkpoint_is_blamed_on_the_load(staged):
    project = staged("rate_from_checkpoint")
    assert project.python("train.py").status == 0
    assert project.report().places == [("stalled-update", project.line("opt.load_state_dict"))]


def test_a_constant_that_no_cut_has_made_starts_no_search_of_the_source(staged):
    project = staged("constant_in_a_large_project")
    project.write(internals.FORBID_FOLLOWING_THE_SOURCE + project.read(), prelude="")
    assert project.report().findings == []


RETURNS_ITS_STATE = """
class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.state = nn.GRUCell(4, 4), torch.zeros(2, 4)

    def forward(self, x):
        self.state = self.cell(x, self.state)
        return self.state

model = Memory()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(3):
    for step in range(10):
        inputs = torch.randn(2, 4)
        {}
        optimizer.zero_grad()
        features.square().mean().backward()
        optimizer.step()
"""


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize(
    "binding",
    [
        "features = model(inputs)",
        "with torch.enable_grad():\n            features = model(inputs)",
        "if epoch:\n            features = model(inputs + 1)\n        else:\n            features = model(inputs)",
    ],
    ids=["plain", "with", "if"],
)
def test_a_local_that_each_step_binds_anew_is_not_blamed_for_the_state_that_it_names(binding, command, project):
    done = project.write("import torch\nfrom torch import nn\n" + RETURNS_ITS_STATE.format(binding), prelude="")
    findings = done.report(command).findings
    assert [(one["rule"], one["variable"]) for one in findings] == [("carried-state", "self.state")]


@pytest.mark.parametrize(
    "estimator",
    [
        "feature - feature.detach() + colour.detach()",
        "colour.detach() + feature - feature.detach()",
        "colour.detach() - feature.detach() + feature",
        "feature + (colour - feature).detach()",
    ],
)
def test_fix_does_not_take_a_straight_through_estimator_apart_unasked(estimator, project):
    text = (OBSERVED / "palette-loss-after-helper-cut" / "bug.py").read_text()
    text = text.replace("feature - feature.detach() + colour.detach()", estimator)
    done = project.write(text, prelude="").gradwhy("fix", "--apply", "train.py")
    assert "starved-parameter" in done.err and estimator in project.read(), done.err


def test_a_library_may_give_one_of_its_results_without_a_graph(project):
    (project.folder / "site-packages").mkdir()
    library = (
        "def parts(x):\n    with torch.no_grad():\n        size = x.abs().mean()\n    return x.square().mean(), size\n"
    )
    source = """
    import sys; sys.path.append("site-packages")
    from solver import parts
    net = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for step in range(30):
        fit, size = parts(net(torch.randn(4, 2)))
        optimizer.zero_grad()
        (fit + size).backward()
        optimizer.step()
    """
    assert project.write(library, "site-packages/solver.py").write(source).report().findings == []
    project.write(library, "own.py").write(source.replace("from solver", "from own"))
    assert [finding["rule"] for finding in project.report().findings] == ["severed-graph"]
