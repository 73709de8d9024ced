"""`gradwhy.why`, in `watch()` blocks and under pytest."""

import json
import os
import textwrap

import pytest
from support import labelled
from support.programs import PARTS
from support.speed import sampled

import gradwhy

STEP = "loss = objective(); optimizer.zero_grad(); loss.backward(); optimizer.step()"


def answers(project, body, before="", inside=PARTS):
    """What `ask(...)` gives in a `watch()` block, as (state, line, report)."""
    source = f"""
import gradwhy, json
def ask(answer):
    assert str(answer) == repr(answer) and (answer.cause is None or answer.cause.file == __file__)
    print(json.dumps([answer.state, answer.cause and answer.cause.line, str(answer)]))
{before}
with gradwhy.watch(quiet=True):
{textwrap.indent(inside + textwrap.dedent(body), "    ")}
"""
    done = project.write(source).python("train.py")
    assert (done.status, done.err) == (0, "")
    return [tuple(json.loads(line)) for line in done.out.splitlines()]


def test_each_state_after_one_step(project):
    got = answers(project, f"{STEP}\nfor part in net.values(): ask(gradwhy.why(part.weight))")
    assert [answer[:2] for answer in got] == [
        ("frozen", project.line("requires_grad_")),
        ("zero-gradient", project.line(".round()")),
        ("no-gradient", project.line(".detach()")),
        ("not-updated", project.line("SGD")),
        ("trained", None),
    ]
    assert "\nnet.gate.weight " in got[2][2]
    assert "gate = net.gate(h).detach()" in got[2][2] and "^^^" in got[2][2]
    assert all(words in got[4][2] for words in ("fit", "penalty", "by `optimizer`"))


def test_before_an_update_nothing_is_called_trained(project):
    head, gate = answers(project, "objective().backward()\nask(gradwhy.why(net.head))\nask(gradwhy.why(net.gate))")
    assert head[0] == "not-updated" and "no update has run yet" in head[2]
    assert gate[:2] == ("no-gradient", project.line(".detach()"))


def test_a_module_has_the_state_of_its_worst_part_and_lists_all(project):
    ((state, line, report),) = answers(project, f"{STEP}\nask(gradwhy.why(net))")
    assert (state, line) == ("no-gradient", project.line(".detach()"))
    assert report.startswith("`net`: 20 of its 100 weights: no gradient")
    assert [row.split()[0] for row in report.splitlines() if row.startswith("net.")] == [
        f"net.{name}" for name in ("coder", "gate", "spare", "head", "stem")
    ]


def test_tensors(project):
    body = """
    used, aside = net.head(x), net.spare(x).exp()  # computed
    copy = used.detach()  # copied
    w = torch.ones(4, requires_grad=True)
    ((used * w).sum() + aside.detach().sum()).backward()  # cut
    optimizer.step()
    for tensor in (used, aside, copy, w, x, net.head(x), net.head.weight[1]):
        ask(gradwhy.why(tensor))
    with torch.no_grad():  # off
        guess = net.head(x)
    ask(gradwhy.why(guess))
    """
    used, aside, copy, w, x, late, row, alone = answers(project, body)
    assert used[0] == "trained" and "net.head" in used[2] and "it is computed" in used[2]
    assert aside[:2] == ("no-gradient", project.line("# cut"))
    assert copy[:2] == ("no-gradient", project.line("# copied"))
    assert w[:2] == ("not-updated", project.line("SGD"))
    assert x[0] == "no-gradient" and "no gradient: it has no graph" in x[2]
    assert alone[:2] == ("no-gradient", project.line("# off"))
    assert late[0] == row[0] == "trained" and "net.head.weight" in row[2]


def test_a_model_that_was_made_before_the_block(project):
    got = answers(project, f"{STEP}\nfor part in net.values(): ask(gradwhy.why(part))", before=PARTS, inside="")
    assert [answer[0] for answer in got] == ["frozen", "zero-gradient", "no-gradient", "not-updated", "trained"]
    assert got[0][1] == project.line("requires_grad_") and "before gradwhy began to watch" in got[0][2]
    assert got[2][1] == project.line(".detach()")


def test_the_answer_follows_a_program_that_moves_on(project):
    body = f"""
    for _ in range(300):
        {STEP}
    ask(gradwhy.why(net.head))
    for _ in range(20):
        optimizer.zero_grad(); net.gate(net.head(x).detach()).sum().backward(); optimizer.step()  # later
    ask(gradwhy.why(net.head)); ask(gradwhy.why(net.gate))
    net.gate.requires_grad_(False)  # at last
    ask(gradwhy.why(net.gate))
    """
    assert [answer[:2] for answer in answers(project, body)] == [
        ("trained", None),
        ("no-gradient", project.line("# later")),
        ("trained", None),
        ("frozen", project.line("# at last")),
    ]


TRAIN = """
def train(layer, steps, optimizer=optimizer, updates=True):
    for _ in range(steps):
        net.zero_grad()
        layer(x).pow(2).mean().backward()
        if updates:
            optimizer.step()  # steps
"""
HISTORIES = {
    "a rare loss on one optimizer": (
        "for step in range(23):\n    train(net.gate, 1)\n    if step % 6 == 0: train(net.head, 1)",
        ("trained", "by `optimizer`"),
    ),
    "another model since": ("for layer in (net.head, net.gate): train(layer, 10)", ("trained", "came in step 10")),
    "evaluated since": (
        "train(net.head, 10); train(net.gate, 10)\nwith torch.no_grad(): net.head(x)",
        ("trained", "came in step 10"),
    ),
    "cut in the last pass": (
        "for cuts in (0, 0, 0, 1): train(lambda x: net.gate(net.head(x).detach() if cuts else net.head(x)), 1)",
        ("no-gradient", "`.detach()`"),
    ),
    "no more steps": (
        "for updates in (1, 0): train(net.head, 20, updates=updates)",
        ("not-updated", "last ran in step 20"),
    ),
    "a new optimizer leaves it out": (
        "train(net.head, 5); train(net.head, 10, torch.optim.SGD(net.gate.parameters(), 0.1))",
        ("not-updated", "does not hold it"),
    ),
    "its weights are NaN by now": (
        "train(net.head, 300); net.head.weight.data[0] = torch.nan",
        ("not-updated", "have become NaN"),
    ),
    "made since": ("train(net.head, 1); net.head = nn.Linear(4, 4)", ("no-gradient", "newer than the last")),
    "frozen in turns": (
        "for _ in range(3): net.head.requires_grad_(); train(net.head, 1); net.head.requires_grad_(False)",
        ("trained", "by `optimizer`"),
    ),
    "a layer in a plain list": (
        "net.head.more = [nn.Linear(4, 4)]; train(lambda x: net.head(net.head.more[0](x)), 2)",
        ("not-updated", "net.head.more[0]"),
    ),
}


@pytest.mark.parametrize("name", HISTORIES)
def test_what_was_seen_earlier_holds_until_something_says_otherwise(project, name):
    history, (state, words) = HISTORIES[name]
    ((got, _, report),) = answers(project, f"{TRAIN}{history}\nask(gradwhy.why(net.head))")
    assert got == state and words in report, report


def test_outside_it_says_how_to_call_it():
    with pytest.raises(RuntimeError, match=r"(?s)with gradwhy.watch\(\).*pytest --gradwhy.*%load_ext gradwhy"):
        gradwhy.why(object())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("gradwhy.why(net.head)", "RuntimeError: gradwhy.why() has no answer: no backward pass has run"),
        ("gradwhy.why('net')", "TypeError: gradwhy.why() takes a parameter, a tensor or a module, not str"),
        ("gradwhy.why(net.head.weight.grad)", "pass the parameter itself"),
        ("net.head.bias.register_hook(lambda _: gradwhy.why(net)); objective().backward()", "still running"),
        ("objective().backward(); gradwhy.why(nn.ReLU())", "it has no weights"),
    ],
)
def test_a_wrong_question(project, call, words):
    done = project.write(f"{PARTS}import gradwhy\nwith gradwhy.watch():\n    {call}").python("train.py")
    assert done.status == 1 and words in done.err


UNDISTURBED = """
import contextlib, os, pickle, gradwhy
from torch.utils.checkpoint import checkpoint
from torch._dynamo.utils import counters
with gradwhy.watch() if os.environ.get("ASK") else contextlib.nullcontext():
    net = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.ReLU(), nn.Linear(8, 2), nn.Linear(2, 2))
    net[5].requires_grad_(False)
    calls = []
    net[0].weight.register_hook(lambda gradient: calls.append(gradient.sum().item()))
    body = {body}
    optimizer = torch.optim.Adam(net.parameters())
    for step in range(150):
        out = body(torch.randn(6, 3, requires_grad=True))
        out.retain_grad()
        fit, size = out.pow(2).mean(), out.abs().mean()
        (fit + size).backward()
        if os.environ.get("ASK") and step % 10 == 0:
            print(gradwhy.why(net), gradwhy.why(out), file=open(os.devnull, "w"))
        calls.append(out.grad.sum().item())
        optimizer.step()
        optimizer.zero_grad()
    handle = net.register_forward_hook(print)
print(calls, torch.rand(1).item(), handle.id, [value.tolist() for value in net.state_dict().values()])
print(dict(counters["stats"]))
"""


@pytest.mark.parametrize(
    "body",
    [
        "net",
        "lambda x: checkpoint(net, x, use_reentrant=True)",
        "lambda x: checkpoint(net, x, use_reentrant=False)",
        pytest.param(
            "torch.compile(lambda x: net(x) * net[0].weight.requires_grad, backend='aot_eager', fullgraph=True)",
            marks=pytest.mark.slow,
        ),
        pytest.param("torch.compile(net, backend='aot_eager')", marks=pytest.mark.slow),
    ],
)
def test_asking_changes_no_result_and_runs_no_hook(project, body):
    project.write(UNDISTURBED.format(body=body))
    asked, alone = (project.python("train.py", env=env) for env in ({"ASK": "1"}, {}))
    assert (asked.status, asked.out, asked.err) == (0, alone.out, alone.err)


WATCHED = """
import gradwhy, runpy
with gradwhy.watch(quiet=True) as w:
    runpy.run_path("train.py", run_name="__main__")
assert not w.findings and not w.summary.recording_failed, w.report()
"""


# Those that only look suspicious, and a quarter of the repaired ones. All would take CI too near its limit of time.
MEASURED = [
    program
    for at, program in enumerate(labelled.programs("fixed.py"))
    if program.parent.name.startswith("ok-") or not at % 4 or os.environ.get("ALL_CASES")
]


@pytest.mark.slow
@pytest.mark.parametrize("program", sampled(MEASURED, 3), ids=labelled.name_of)
def test_measuring_leaves_a_correct_program_quiet_and_unchanged(project, runs, program):
    labelled.stage(program, project.folder)
    done = project.write(WATCHED, "main.py", prelude="").python("main.py")
    assert (done.status, done.out) == (0, runs.plain(program).out), done.err


TESTS = """
import gradwhy, pytest
bystander = nn.Linear(2, 2)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.head = nn.Linear(2, 2), nn.Linear(2, 1)
    def forward(self, x):
        return self.head(self.gate(x).detach())  # to blame

@pytest.fixture
def net():
    made = Net()
    made.head.bias.requires_grad = False  # freezes
    return made

def test_all_learn(net):
    net(torch.ones(2)).sum().backward()
    for p in net.parameters():
        assert p.grad is not None

def test_in_a_block(net):
    with gradwhy.watch():
        net(torch.ones(2)).sum().backward()
    assert net.gate.weight.grad is not None

def test_asks(net):
    net(torch.ones(2)).sum().backward()
    assert gradwhy.why(net.gate).state == "no-gradient"

def test_asks_after_a_block(net):
    with gradwhy.watch():
        net(torch.ones(2)).sum().backward()
    assert gradwhy.why(net.gate).state == "no-gradient"

def test_cut_in_the_last_pass(net):
    net.head.bias.requires_grad = True
    net.head(net.gate(torch.ones(2))).sum().backward()
    net.zero_grad()
    net(torch.ones(2)).sum().backward()
    assert net.gate.weight.grad is not None

def test_a_bare_tensor():
    w, v = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    (w.detach() * v).sum().backward()
    assert w.grad is not None

def test_derivative_by_the_input(net):
    x = torch.ones(2, requires_grad=True)
    assert torch.autograd.grad(net.gate(x).sum(), x)[0].shape == (3,)

def test_fails_without_a_pass(net):
    assert net is None

def test_fails_with_all_fed():
    layer = nn.Linear(2, 1)
    layer(torch.ones(2)).sum().backward()
    assert layer is None
"""


@pytest.mark.parametrize(
    ("name", "status", "shown"),
    [
        ("all_learn", 1, True),
        ("in_a_block", 1, True),
        ("asks", 0, False),
        ("derivative", 1, False),
        ("without_a_pass", 1, False),
        ("all_fed", 1, False),
    ],
)
def test_a_failing_test_shows_the_parameters_without_a_gradient(project, name, status, shown):
    done = project.write(TESTS, "test_it.py").python("-m", "pytest", "--gradwhy", "-k", name)
    section = done.out.partition("parameters without a gradient")[2]
    assert (done.status, bool(section)) == (status, shown), done.out
    if shown:
        cut, freeze = (project.line(marker, "test_it.py") for marker in ("# to blame", "# freezes"))
        assert "7 of 9 weights got no gradient" in section and "bystander" not in section, section
        assert (
            "net.gate " in section
            and "net.head.bias " in section
            and f"`.detach()` on test_it.py:{cut}" in section
            and f"frozen on test_it.py:{freeze}" in section
        )


def test_no_name_leads_through_the_watch_block(project):
    labelled.stage(labelled.CASES / "parameter-cast-after-wrapping" / "bug.py", project.folder)
    done = project.write(WATCHED, "main.py", prelude="").python("main.py")
    assert "`self.omega` gets gradients" in done.err and "`field[1].omega`" in done.err and "`w." not in done.err


@pytest.mark.parametrize(("name", "row"), [("last_pass", "net.gate "), ("bare_tensor", "w ")])
def test_the_section_covers_the_last_pass_and_plain_tensors(project, name, row):
    done = project.write(TESTS, "test_it.py").python("-m", "pytest", "--gradwhy", "-k", name)
    assert any(line.startswith(row) and "no gradient: `.detach()`" in line for line in done.out.splitlines()), done.out


QUIET_LOOKS = """
import contextlib, os, gradwhy
net = nn.Linear(2, 2)
def objective(x, offset):
    options = locals()
    fit = net(x).sum()
    return fit + offset, sorted(options)
with gradwhy.watch() if os.environ.get("ASK") else contextlib.nullcontext():
    print(objective(torch.ones(2), torch.ones(()))[1])
    offset = torch.zeros(())
    print(torch.jit.trace(lambda x: x.sum() + offset, torch.ones(2, requires_grad=True), check_trace=False).code)
"""


def test_looking_at_a_sum_changes_neither_locals_nor_a_trace(project):
    asked, alone = (project.write(QUIET_LOOKS).python("train.py", env=env) for env in ({"ASK": "1"}, {}))
    assert (asked.status, asked.out, asked.err) == (0, alone.out, alone.err)
