"""When silent findings appear, what they measure, and how they are silenced."""

import pytest
from support.programs import NEEDLESS, NET

LEAK = (
    NET
    + """
losses = []
for step in range(STEPS):
    loss = net(data).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step >= FROM:
        losses.append(loss)  # to blame
"""
)


def leak(steps, start=0):
    return LEAK.replace("STEPS", str(steps)).replace("FROM", str(start))


def test_leak_is_reported_once_before_the_job_is_killed(project):
    done = project.write(leak(100) + "import os\nos._exit(9)\n").report()
    assert (done.status, done.err.count("warning[held-graph]")) == (9, 1)
    assert done.findings[0]["evidence"]["nodes_per_step"] == 8


def test_leak_that_starts_late_is_found(project):
    assert project.write(leak(3060, 3000)).report().places == [("held-graph", project.line())]


def test_steps_stops_an_endless_program(project):
    done = project.write(leak(10**9) + "    print(step)\n").report("run", "--steps", "25")
    assert (done.status, done.document["summary"]["updates"]) == (0, 25)
    assert done.places == [("held-graph", project.line())]


def test_steps_stops_a_program_that_swallows_every_exception(project):
    done = project.write(
        """
        weight = torch.ones(3, requires_grad=True)
        while True:
            try:
                weight.square().sum().backward()
                with torch.no_grad():
                    torch._foreach_add_([weight], [weight.grad], alpha=-0.1)
                weight.grad = None
            except BaseException:
                pass
        """
    ).report("run", "--steps", "300")
    assert (done.status, done.findings) == (0, [])
    assert done.document["summary"]["updates"] == 300


@pytest.mark.parametrize(
    ("comment", "silenced"),
    [("gradwhy: ignore[needless-retain]", True), ("gradwhy: ignore", True), ("gradwhy: ignore[held-graph]", False)],
)
def test_comment_silences_its_line(comment, silenced, project):
    done = project.write(NEEDLESS.replace("to blame", comment)).report()
    assert (not done.findings, "1 silenced" in done.err) == (silenced, silenced)


def test_flags_and_pyproject(project):
    project.write(NEEDLESS)
    assert not project.report("run", "--ignore", "held-graph,needless-retain").findings
    assert not project.report("run", "--select", "held-graph").findings
    project.write('[tool.gradwhy]\nignore = ["needless-retain"]\n', "pyproject.toml", prelude="")
    assert not project.report().findings
    assert project.report("run", "--select", "needless-retain").findings


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("ignor = []", "did you mean `ignore`?"),
        ('select = ["held-grahp"]', "did you mean `held-graph`?"),
        ('select = "held-graph"', "must be a list"),
        ("select = [", "cannot read"),
    ],
)
def test_wrong_configuration_is_an_error(table, cause, project):
    project.write(f"[tool.gradwhy]\n{table}\n", "pyproject.toml", prelude="")
    done = project.write("print('ran')").gradwhy("run", "train.py")
    assert (done.status, done.out) == (2, "") and cause in done.err


def test_unknown_rule_in_a_comment_is_an_error(project):
    done = project.write("print('ran')  # gradwhy: ignore[held]").gradwhy("run", "train.py")
    assert (done.status, done.out) == (2, "") and "train.py:4" in done.err


def test_a_profile_shows_no_operation_of_ours(project):
    project.write(
        NET
        + """
from collections import Counter
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
    for step in range(30):
        optimizer.zero_grad(set_to_none=step % 2 == 0)
        net(data).square().sqrt().mean().backward()
        optimizer.step()
print(sorted(Counter(event.name for event in profile.events()).items()))
"""
    )
    done = project.report()
    assert "aten::addmm" in done.out and done.out == project.python("train.py").out


LOOK_ALIKES = {
    "gradients zeroed through an alias": """
flat = torch.zeros(sum(p.numel() for p in net.parameters()))
for p, part in zip(net.parameters(), flat.split([p.numel() for p in net.parameters()])):
    p.grad = part.view_as(p).data
for step in range(40):
    flat.numpy()[:] = 0
    net(data).sum().backward()
    optimizer.step()
""",
    "an adversarial pass for the input's gradient": """
for step in range(40):
    probe = data.clone().requires_grad_()
    net(probe).sum().backward()
    optimizer.zero_grad()
    net(data + 0.1 * probe.grad.sign()).sum().backward()
    optimizer.step()
""",
    "a scaler that skips updates": """
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)
for step in range(60):
    optimizer.zero_grad()
    scaler.scale(1e4 * net(data).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
""",
    "a layer that joins the optimizer late": """
optimizer = torch.optim.SGD(net[2].parameters(), lr=0.01)
for step in range(600):
    if step == 500:
        optimizer.add_param_group({"params": net[0].parameters()})
    net.zero_grad()
    net(data).sum().backward()
    optimizer.step()
""",
    "an update inside the backward pass": """
own = {p: torch.optim.SGD([p], lr=0.01) for p in net.parameters()}
for p in own:
    p.register_post_accumulate_grad_hook(lambda p: own[p].step() or own[p].zero_grad())
for step in range(40):
    net(data).sum().backward()
""",
    "an update after every time step of a recurrent layer": """
layers, states = nn.ModuleList(nn.LSTM(3, 3) for _ in range(3)), [None] * 3
optimizer = torch.optim.SGD([*layers.parameters(), *net.parameters()], lr=0.01)
for step in range(40):
    x = torch.randn(1, 2, 3)
    for at, layer in enumerate(layers):
        x, state = layer(x, states[at])
        states[at] = tuple(part.detach() for part in state)
    optimizer.zero_grad()
    net(x).sum().backward()
    optimizer.step()
""",
    "a library's own retain_graph": """
for step in range(40):
    torch.autograd.functional.jacobian(net, data)
    optimizer.zero_grad()
    net(data).sum().backward()
    optimizer.step()
""",
    "the last few losses": """
from collections import deque
recent = deque(maxlen=20)
for step in range(60):
    recent.append(net(data).sum())
    optimizer.zero_grad()
    recent[-1].backward()
    optimizer.step()
""",
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_good_practice_draws_no_finding(name, project):
    done = project.write(NET + LOOK_ALIKES[name]).report()
    assert (done.status, done.findings) == (0, []), done.err


@pytest.mark.parametrize(("options", "seen"), [([], "True True"), (["--select", "needless-retain"], "False False")])
def test_select_leaves_out_the_hooks_that_its_rules_do_not_need(project, options, seen):
    project.write(
        NEEDLESS + "print(torch._C._len_torch_function_stack() > 0, 'traceback_' in net(data).grad_fn.metadata)\n"
    )
    done = project.report("run", *options)
    assert (done.places, done.out.strip()) == ([("needless-retain", project.line())], seen)


READERS = {
    "a hook that logs": ("for p in net.parameters():\n    p.register_hook(lambda g: seen.append(g.norm()))", "pass"),
    "a hook that keeps": ("for p in net.parameters():\n    p.register_hook(lambda g: seen.append(g.clone()))", "pass"),
    "a loop that keeps": ("", "seen.append([p.grad.flatten().tolist() for p in net.parameters()])"),
}
READ = """
net, seen = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1)), []
optimizer = torch.optim.SGD({held}.parameters(), lr=0.01){on_the_optimizer}
{before}
for step in range(30):
    {clear}
    net(torch.randn(2, 3)).square().mean().backward()
    {after}
    optimizer.step(){on_the_update}
"""


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("rule", ["untrained-parameter", "stale-gradient"])
def test_a_finding_outlives_a_reader_of_the_gradients(rule, reader, project):
    (before, after), is_stale = READERS[reader], rule == "stale-gradient"
    parts = {"held": "net", "clear": "pass"} if is_stale else {"held": "net[2]", "clear": "net.zero_grad()"}
    marks = {"on_the_update": "  # to blame" * is_stale, "on_the_optimizer": "  # to blame" * (not is_stale)}
    done = project.write(READ.format(before=before, after=after, **parts, **marks)).report()
    assert done.places == [(rule, project.line())]


def test_a_parameter_that_is_only_there_to_be_measured_is_left_alone(project):
    parts = {"held": "net[2]", "clear": "net.zero_grad()", "on_the_update": "", "on_the_optimizer": "", "before": ""}
    after = "seen.append([p.grad * p.detach() for p in net[0].parameters()])"
    assert project.write(READ.format(after=after, **parts)).report().findings == []


TERMS = """
net, other = nn.Linear(3, 3), nn.Linear(3, 3).requires_grad_(False)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
for step in range(12):
    x = torch.randn(2, 3)
    y = net(x)
    with torch.no_grad():
        floor = other(x).square().mean()
    plain = y.detach()  # to blame
    terms = {{
        "fit": y.square().mean(),
        "second": {second},
    }}
    optimizer.zero_grad()
    {total}
    total.backward()
    optimizer.step()
"""
TOTALS = [
    "total = sum(terms.values())",
    "total = sum(0.5 * term for term in terms.values())",
    "total = torch.stack(list(terms.values())).sum()",
    "total = 0\n    for term in terms.values():\n        total = total + term",
]


@pytest.mark.parametrize("total", TOTALS)
def test_a_constant_among_the_terms_of_a_dict(total, project):
    done = project.write(TERMS.format(second="plain.abs().mean()", total=total)).report()
    assert done.places == [("severed-graph", project.line())]


@pytest.mark.parametrize(
    ("second", "total"),
    [
        ("floor", TOTALS[0]),
        ("(y * plain).mean()", TOTALS[0]),
        ("plain.mean()", "terms['zero'] = floor; terms.pop('second'); total = sum(terms.values())"),
        ("floor", "top = plain.max()\n    total = (y - top).exp().sum().log() + top"),
        ("plain.abs().mean()", "total = sum(term for name, term in terms.items() if name == 'fit')"),
        ("plain.abs().mean()", "total = sum(terms[name] for name in ['fit'])"),
    ],
)
def test_a_constant_that_no_weight_is_behind_or_that_is_not_summed(second, total, project):
    assert project.write(TERMS.format(second=second, total=total)).report().findings == []


def test_a_plain_tensor_that_is_trained_beside_an_optimizer(project):
    text = """
w, optimizer = torch.zeros(3, requires_grad=True), torch.optim.SGD(nn.Linear(1, 1).parameters(), lr=0.1)
for step in range(30):
    (w - 1).square().sum().backward()
    w.data -= 0.01 * w.grad  # to blame
"""
    assert project.write(text).report().places == [("stale-gradient", project.line())]


@pytest.mark.parametrize(("ending", "leaks"), [("-critic(actor(x)).mean()", True), ("critic(actor(x)).std()", False)])
def test_a_loss_that_is_a_critics_own_output_leaks(ending, leaks, project):
    text = f"""
actor, critic = nn.Linear(2, 2), nn.Linear(2, 1)
of_actor, of_critic = (torch.optim.SGD(net.parameters(), lr=0.01) for net in (actor, critic))
for x in torch.randn(20, 4, 2):
    of_actor.zero_grad()
    of_critic.zero_grad()
    (critic(x) - 1).square().mean().backward()
    ({ending}).backward()
    of_critic.step()  # to blame
    of_actor.step()
"""
    assert project.write(text).report().places == [("stale-gradient", project.line())] * leaks


CLOSURE = """
net = nn.Linear(3, 1)
optimizer = torch.optim.{optimizer}
for x in torch.randn(20, 2, 4, 3):
    def closure():
        total = 0
        {clear}
        for half in x:
            loss = (net(half) - 1).square().mean()
            loss.backward()
            total += loss.detach()
        return total
    optimizer.step(closure)  # to blame
print([w.tolist() for w in net.parameters()])
"""


@pytest.mark.parametrize("optimizer", ["Adam(net.parameters())", "LBFGS(net.parameters(), lr=0.1, max_iter=3)"])
def test_a_closure_that_never_clears(optimizer, project):
    sound = project.write(CLOSURE.format(optimizer=optimizer, clear="optimizer.zero_grad()")).report()
    assert sound.findings == []
    blamed = project.write(CLOSURE.format(optimizer=optimizer, clear="")).line()
    assert project.report("fix", "--apply").places == [("stale-gradient", blamed)]
    assert project.python("train.py").out == sound.out


THROUGH_A_FILE = (
    NET
    + """
import json, pathlib
for step in range({steps}):
    fit = net(data).square().mean()
    pathlib.Path('score').write_text(str(fit.item()))
    loss = torch.zeros((), requires_grad=True) + json.loads(pathlib.Path('score').read_text())  # to blame
{choice}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
)


def test_a_loss_that_never_reaches_a_weight_is_reported_though_its_cut_is_unknown(project):
    done = project.write(THROUGH_A_FILE.format(steps=30, choice="")).report()
    assert done.places == [("severed-graph", project.line())]
    assert done.findings[0]["evidence"] == {"cut": "unknown", "observed": False, "updates": 30}
    assert "could not find the cut" in done.err and "need not be where the mistake is" in done.err


@pytest.mark.parametrize(
    ("steps", "choice"), [(30, "    loss = fit if step > 24 else loss"), (8, "")], ids=["learns late", "too short"]
)
def test_a_loss_without_a_weight_in_some_steps(steps, choice, project):
    assert project.write(THROUGH_A_FILE.format(steps=steps, choice=choice)).report().findings == []


@pytest.mark.parametrize(
    "quantised", ["z + (code - z).detach()", "(code - z).detach() + z"], ids=["usual", "the other way round"]
)
def test_a_straight_through_estimator_is_the_last_cut_to_be_blamed(quantised, project):
    text = f"""
encoder, book = nn.Linear(3, 2), nn.Embedding(4, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *book.parameters()], lr=0.01)
for x in torch.randn(30, 4, 3):
    z, code = encoder(x), book(torch.arange(4))
    target = code.detach()  # to blame
    error = z - target
    optimizer.zero_grad()
    (({quantised}).square().mean() + error.square().mean()).backward()
    optimizer.step()
"""
    assert project.write(text).report().places == [("starved-parameter", project.line())]


@pytest.mark.parametrize("field", ["data", "latent"])
def test_the_name_of_a_field_does_not_choose_between_two_cuts(field, project):
    text = f"""
import types
encoder, book = nn.Linear(3, 2), nn.Embedding(4, 2)
optimizer = torch.optim.SGD([*encoder.parameters(), *book.parameters()], lr=0.01)
for x in torch.randn(30, 4, 3):
    batch, code = types.SimpleNamespace({field}=encoder(x)), book(torch.arange(4))
    error = batch.{field} - code.detach()
    optimizer.zero_grad()
    (error.square().mean() + (2 * batch.{field} * code.detach()).mean()).backward()  # to blame
    optimizer.step()
"""
    assert project.write(text).report().places == [("starved-parameter", project.line())]


def test_an_optimizer_may_hold_inference_tensors(project):
    done = project.write("""
        net = nn.Linear(8, 1)
        with torch.inference_mode():
            other = nn.Linear(8, 8)
        other.requires_grad_(False)
        optimizer = torch.optim.Adam([*net.parameters(), *other.parameters()])
        for step in range(20):
            optimizer.zero_grad()
            net(torch.randn(4, 8)).pow(2).mean().backward()
            optimizer.step()
    """).report()
    assert done.findings == [] and "9 of 81 weights learn; 72 are frozen" in done.err, done.err
