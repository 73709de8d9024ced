"""Where a NaN was born: the step, the kind of origin, and the errors that follow from it."""

import pytest
from support import internals, repairs

LOOP = """
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
{setup}
for step in range(1, {steps} + 1):
    x = torch.randn(8, 4)
    w = torch.ones(8, 1)
    w[3] = float(step != {bad})
    {forward}
    optimizer.zero_grad()
    {backward}
    {update}
    {after}
print(step, [weight.tolist() for weight in net.parameters()])
"""
NORM = "loss = (net(x) * w).pow(2).sum(-1).sqrt().mean()  # to blame"
LOG = "y = net(x).sigmoid() * w\n    z = y.log()  # to blame\n    loss = (z * x).mean()"
PARTS = {"setup": "", "forward": NORM, "backward": "loss.backward()", "update": "optimizer.step()", "after": ""}


def stage(project, bad=300, steps=320, **parts):
    return project.write(LOOP.format(**PARTS | parts, bad=bad, steps=steps))


def only(done, project, rule):
    assert done.places == [(rule, project.line())], done.err
    assert "no faults found" not in done.err
    return done.findings[0]["evidence"]


@pytest.mark.parametrize("bad", [1, 300, 320, pytest.param(5000, marks=pytest.mark.slow)])
def test_one_bad_step_is_named_with_its_operation_value_and_index(project, bad):
    done = stage(project, bad, max(bad, 320)).report("run", "--strict")
    evidence = only(done, project, "nan-gradient")
    assert evidence | {"step": bad, "pass": "backward", "value": "0", "index": [3]} == evidence
    assert f"`sqrt` got 0 in step {bad:,}, where its slope is infinite" in done.err
    assert "net[0].weight" in " ".join(evidence["parameters"]) or "0.weight" in " ".join(evidence["parameters"])
    assert done.status == 1 and done.out == project.python("train.py").out


def test_the_report_comes_at_once(project):
    done = stage(project, after="if step == 301: print('went on', file=__import__('sys').stderr)").report()
    assert done.err.index("error[nan-gradient]") < done.err.index("went on")


def test_an_infinity_counts(project):
    done = stage(project, forward=LOG.replace("(z * x).mean()", "-z.mean()")).report()
    assert only(done, project, "nan-loss")["step"] == 300
    assert "`log` got 0 in step 300, and gave -inf" in done.err


SQUASH = """
class Squash(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        ctx.save_for_backward(value)
        return value.tanh()
    @staticmethod
    def backward(ctx, gradient):
        (value,) = ctx.saved_tensors
        return gradient * (value - value * value.tanh() ** 2) / value
"""
ORIGINS = {
    "data": ("nan-loss", {"forward": "x = x / w * w  # to blame\n    loss = net(x).square().mean()"}),
    "parameter": (
        "nan-loss",
        {
            "setup": "gain = nn.Parameter(torch.empty(4).fill_(float('nan')))  # to blame\n"
            "optimizer.add_param_group({'params': [gain]})",
            "forward": "loss = (net(x) * gain).square().mean()",
        },
    ),
    "custom": ("nan-gradient", {"setup": SQUASH, "forward": "loss = Squash.apply(net(x) * w).mean()  # to blame"}),
    "empty": ("nan-loss", {"forward": "loss = net(x)[w[3].bool().expand(8)].square().mean()  # to blame"}),
    "diverged": (
        "nan-loss",
        {
            "setup": "net[1], optimizer.param_groups[0]['lr'] = nn.Identity(), 2.0",
            "forward": "loss = (net(x) - x).square().mean()",
            "update": "optimizer.step()  # to blame",
        },
    ),
    "update": (
        "nan-loss",
        {
            "setup": "optimizer = torch.optim.Adam(net.half().parameters())",
            "forward": "loss = net(x.half() * w[0].half()).float().square().mean() * 1e-2",
            "update": "optimizer.step()  # to blame",
        },
    ),
}


@pytest.mark.parametrize("origin", ORIGINS)
def test_origins_are_told_apart(project, origin):
    rule, parts = ORIGINS[origin]
    done = stage(project, **parts).report()
    assert only(done, project, rule)["origin"] == origin, done.err


def test_a_diverged_run_shows_the_growth_of_its_loss(project):
    (finding,) = stage(project, **ORIGINS["diverged"][1]).report().findings
    assert finding["notes"][0].count("in step") >= 3


def test_an_overflow_of_float16_is_called_one(project):
    forward = "h = net(x).half() + 300 * (1 - w).half()\n    h = h * h  # to blame\n    loss = h.float().mean()"
    done = stage(project, forward=forward).report()
    assert only(done, project, "nan-loss")["step"] == 300
    assert "overflowed float16" in done.err and "65,504" in done.err


COMPILED = """
def part(y):
    y = y.pow(2).sum(-1)
    return {operation}  # to blame
region = torch.compile(part, backend="aot_eager")
"""
IN_A_REGION = "y = net(x) * w\n    z = region(y)\n    loss = z.mean()"


@pytest.mark.parametrize("bad", [1, 300])
@pytest.mark.parametrize(("operation", "rule"), [("sqrt", "nan-gradient"), ("log", "nan-loss")])
def test_a_replay_names_the_line_in_a_compiled_region(project, operation, rule, bad):
    done = stage(project, bad, setup=COMPILED.format(operation=f"y.{operation}()"), forward=IN_A_REGION).report()
    assert only(done, project, rule)["index"] == [3] and f"`{operation}` got 0 in step {bad}" in done.err
    assert done.out == project.python("train.py").out


def test_a_compiled_region_whose_input_is_gone_is_named_by_its_function(project):
    forward = "loss = region((net(x) * w).repeat(1, 4096)).mean()"
    done = stage(project, setup=COMPILED.format(operation="y.sqrt()"), forward=forward).report()
    assert done.places == [("nan-gradient", project.line("def part"))], done.err
    assert "in step 300, probably in a compiled region" in done.err


@pytest.mark.parametrize(
    ("bad", "words"),
    [(1, "the backward pass of a checkpointed region made NaN"), (300, "probably in a checkpointed region")],
)
def test_a_checkpoint_is_named_by_its_call_and_is_a_mere_suspect_where_no_hook_saw_it(project, bad, words):
    setup = "from torch.utils.checkpoint import checkpoint\n"
    setup += "region = lambda y: checkpoint(lambda y: y.pow(2).sum(-1).sqrt(), y, use_reentrant=True)  # to blame"
    done = stage(project, bad, setup=setup, forward=IN_A_REGION).report()
    assert only(done, project, "nan-gradient")["step"] == bad and words in done.err, done.err


def test_of_two_suspects_neither_is_blamed(project):
    forward = "loss = Squash.apply(net(x) * w).mean() + Squash.apply(net(x)).mean()"
    done = stage(project, setup=SQUASH, forward=forward, backward="loss.backward()  # to blame").report()
    assert only(done, project, "nan-gradient")["origin"] == "unseen"
    assert "no one operation above them was shown to have an infinite slope" in done.err


def test_a_pole_that_a_relu_keeps_from_the_weights_is_not_blamed(project):
    forward = "y = net(x)\n    " + NORM.replace("net(x)", "y") + "\n    loss = loss + y.relu().sqrt().mean()"
    assert only(stage(project, forward=forward).report(), project, "nan-gradient")["index"] == [3]


@pytest.mark.parametrize(
    "forward",
    [
        "loss = torch.atan2(net(x), w / w)[:3].mean()",
        "loss = (net(x).sigmoid() * w).logit()[:3].mean()",
        "loss = torch.xlogy(x.abs(), net(x).sigmoid() * w)[:3].mean()",
        "loss = (x / (net(x) * w))[:3].tanh().mean()",
        "loss = nn.functional.mse_loss(net(x), x * w / w, reduction='none').where(w > 0, 0).mean()",
    ],
    ids=["atan2", "logit", "xlogy", "div", "mse_loss"],
)
def test_a_slope_is_computed_again_from_what_its_node_saved(project, forward):
    done = stage(project, forward=forward + "  # to blame").report()
    evidence = only(done, project, "nan-gradient")
    assert (evidence["origin"], evidence["step"], evidence["index"][0]) == ("operation", 300, 3)
    assert "probably" not in done.err


LATE_TERM = """loss = net(x).square().mean()
    if {when}:
        loss = loss + (net(x) * 0).{operation}().mean()  # to blame"""


@pytest.mark.parametrize(("operation", "rule"), [("sqrt", "nan-gradient"), ("log", "nan-loss")])
def test_a_term_that_is_new_in_the_bad_step_gets_its_line_from_the_next(project, operation, rule):
    done = stage(project, forward=LATE_TERM.format(when="step >= 300", operation=operation)).report()
    assert only(done, project, rule)["step"] == 300


@pytest.mark.parametrize("steps", [300, 320])
def test_a_term_that_ran_only_once_is_named_without_a_line(project, steps):
    done = stage(project, steps=steps, forward=LATE_TERM.format(when="step == 300", operation="sqrt")).report()
    assert [rule for rule, _ in done.places] == ["nan-gradient"] and "`sqrt` got 0 in step 300" in done.err
    assert "its line is not known, because no traced step ran the same operations" in done.err


ONE_SAMPLE = """a = x[: 8 if w[3] else 1, 0]
    a = a / (a.std() + 1e-8)  # to blame
    loss = (net(x)[:, 0] * a).mean()"""


def test_the_deviation_of_one_sample_is_not_called_bad_data(project):
    done = stage(project, bad=3, forward=ONE_SAMPLE).report()
    assert only(done, project, "nan-loss")["origin"] == "one-value" and "`std` got only one value in step 3" in done.err
    (finding,) = stage(project, forward=ONE_SAMPLE).report().findings
    assert "either read that way or computed" in finding["notes"][0] and "were traced" in finding["notes"][1]


def test_the_deviation_of_no_values_is_not_said_to_be_of_one(project):
    done = stage(project, forward="loss = net(x)[w[3].bool().expand(8)].std()").report()
    assert [rule for rule, _ in done.places] == ["nan-loss"] and "only one value" not in done.err, done.err


def test_where_autograd_keeps_nothing_the_report_says_between_which_lines(project):
    forward = "y = net(x).tanh()\n    z = y + 3e38 * (1 - w)\n    z = z + z\n    loss = z.sum()"
    done = stage(project, forward=forward).report()
    (finding,) = done.findings
    assert (finding["rule"], finding["evidence"]["origin"]) == ("nan-loss", "unseen")
    assert f"between line {project.line('y = net')} and line {project.line('z + z')}" in finding["message"]
    assert "not all calls of that step were traced" in done.err
    assert stage(project, bad=2, forward=forward).report().places == [("nan-loss", project.line("z + z"))]


def test_a_tensor_that_may_have_brought_it_is_named_beside_those_lines(project):
    forward = "y = net(x) - center\n    loss = y.tanh().mean()\n    center += x[w[3].bool().expand(8)].mean(0)"
    done = stage(project, setup="center = torch.zeros(4)", forward=forward).report()
    assert "NaN appeared in the forward pass in step 301" in done.err and "come in with `center`" in done.err, done.err


def test_the_index_is_that_of_the_variable_though_a_layer_transposes_it(project):
    forward = "x = torch.randn(2, 6, 4)\n    x[1, 4, 2] *= w[3, 0] / w[3, 0]\n    loss = net(lstm(x)[0]).mean()"
    setup = "lstm = nn.LSTM(4, 4, batch_first=True)\noptimizer.add_param_group({'params': lstm.parameters()})"
    done = stage(project, setup=setup, forward=forward).report()
    assert [finding["evidence"]["index"] for finding in done.findings] == [[1, 4, 2]], done.err


def test_weights_that_a_write_has_made_infinite_are_not_put_down_to_their_layer_or_to_the_update(project):
    after = "with torch.no_grad(): net[2].weight.copy_(net[2].weight.abs() * x[0].new_tensor([-1, 1] * 4) / w[3])"
    done = stage(project, forward="loss = net(x).square().mean()", after=after).report()
    assert "weights were inf after step 300" in done.err and "then made" not in done.err, done.err


def test_a_dispatch_mode_of_the_programs_sees_none_of_the_search(project):
    setup = """
class Counting(torch.utils._python_dispatch.TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        seen.append(operation)
        return operation(*args, **kwargs or {})
seen = []
Counting().__enter__()"""
    forward = "loss = (net(x) * w).square().sum(-1).sqrt().log().mean()\n    if step == 100: continue"
    done = stage(project, 200, 220, setup=setup, forward=forward, after="if step == 220: print(len(seen))").report()
    assert done.out == project.python("train.py").out and len(done.findings) == 1, done.err


def test_weights_that_no_pass_was_seen_to_spoil_still_end_in_a_finding(project):
    forward = "loss = net(x).square().mean()"
    done = stage(
        project, forward=forward, update="optimizer.step()\n    net[0].bias.data /= float(step != 320)"
    ).report()
    assert [finding["rule"] for finding in done.findings] in (["nan-gradient"], ["nan-loss"]), done.err
    assert "no faults found" not in done.err


def test_a_run_with_spoiled_weights_is_not_called_clean_where_the_rule_is_ignored(project):
    done = stage(project).report("run", "--ignore", "nan-gradient")
    assert done.findings == [] and "no faults found" not in done.err, done.err


CRASHES = {
    "multinomial": {"after": "torch.multinomial(net(x).softmax(-1), 1)"},
    "distribution": {"after": "torch.distributions.Normal(net(x), 1.0)"},
    "anomaly mode": {"setup": "torch.autograd.set_detect_anomaly(True)"},
    "clipping": {"update": "nn.utils.clip_grad_norm_(net.parameters(), 1, error_if_nonfinite=True); optimizer.step()"},
    "own check": {"after": "assert torch.isfinite(loss)"},
}


@pytest.mark.parametrize("crash", CRASHES)
def test_a_later_crash_is_traced_back(project, crash):
    done = stage(project, **CRASHES[crash]).report()
    assert only(done, project, "nan-gradient")["step"] == 300
    assert done.status == 1 and "another reason" not in done.err
    assert done.err.count("error[nan-gradient]") == 1 and "follows from" in done.err.split("Traceback")[-1], done.err
    assert "needed" in [place["role"] for place in done.findings[0]["related"]]


def test_a_crash_before_any_backward_pass_sees_the_value(project):
    forward = LOG.replace("loss = (z * x).mean()", "loss = torch.distributions.Normal(z * w, 1.0).log_prob(x).mean()")
    done = stage(project, forward=forward).report()
    assert only(done, project, "nan-loss")["step"] == 300 and done.status == 1


def test_a_crash_of_another_kind_is_not_put_down_to_the_nan(project):
    done = stage(project, after="if step == 310: net(x[:, :3])").report()
    only(done, project, "nan-gradient")
    assert "follows from" not in done.err


def test_a_complaint_about_finite_values_draws_nothing(project):
    done = stage(project, bad=0, after="if step == 310: torch.multinomial(-x.abs(), 1)").report()
    assert (done.status, done.findings) == (1, [])


SCALED = {
    "setup": "scaler = torch.amp.GradScaler('cpu')",
    "backward": "scaler.scale(loss).backward()",
    "update": "scaler.step(optimizer); scaler.update()",
}


def test_a_scaler_that_skips_nearly_every_step_is_traced_back(project):
    done = stage(project, forward="w[3] = 0\n    " + NORM, **SCALED).report()
    only(done, project, "nan-gradient")
    assert "were skipped, and none went ahead" in done.err


@pytest.mark.parametrize(
    "handled",
    [
        SCALED,
        {"forward": "loss = (net(x).half().mean(0)[:1] * 1e-4 + 9) * 2**14"},
        {"update": "if all(p.grad.isfinite().all() for p in net.parameters()): optimizer.step()"},
        {"update": "[p.grad.nan_to_num_(0.0, 0.0, 0.0) for p in net.parameters()]; optimizer.step()"},
        {"forward": LOG + "\n    if not loss.isfinite(): continue"},
    ],
    ids=["scaler", "only the scaled loss overflows", "skipped", "scrubbed", "no pass"],
)
def test_a_nan_that_the_program_handles_is_no_fault(project, handled):
    done = stage(project, **handled).report()
    assert (done.status, done.findings) == (0, []), done.err


ALL_MASKED = """labels = torch.where(w[3] > 0, 1, -100).expand(8)
    each = nn.functional.cross_entropy(net(x), labels, reduction="none")
    loss = each.sum() / (labels != -100).sum()  # to blame"""
MASKED_ROW = "y = net(x).masked_fill(w == 0, -float('inf'))\n    loss = y.softmax(-1)[:, 0].mean()  # to blame"
READ_LATE = {
    "a pole": ("nan-gradient", "operation", NORM),
    "a logarithm": ("nan-loss", "operation", LOG),
    "no weight is spoiled": ("nan-loss", "operation", ALL_MASKED),
    "one sample": ("nan-loss", "one-value", ONE_SAMPLE),
    "a masked row": ("nan-loss", "masked-row", MASKED_ROW),
    "a mean of nothing": ("nan-loss", "empty", ORIGINS["empty"][1]["forward"]),
    "data": ("nan-loss", "data", "x = data[step]\n    loss = net(x.double().float()).square().mean()  # to blame"),
}


@pytest.mark.parametrize("kind", READ_LATE)
def test_a_loss_that_is_read_after_its_pass_gives_the_same_origin(project, kind):
    rule, origin, forward = READ_LATE[kind]
    setup = internals.READ_AS_ON_AN_ACCELERATOR.format(wait=1)
    setup += "data = torch.randn(400, 8, 4)\ndata[300, 3, 1] = float('nan')"
    marks = "if step in (299, 300): print(len(late))"
    done = stage(project, setup=setup, forward=forward, after=marks).report()
    assert only(done, project, rule) | {"step": 300, "origin": origin} == done.findings[0]["evidence"], done.err
    before, after = map(int, done.out.split()[:2])
    assert after == before + 1, "that step waited for its loss"


def test_a_cure_is_verified_only_by_a_trial_that_gets_past_the_bad_step(project):
    before = stage(project, bad=60, steps=80).read()
    done = project.gradwhy("fix", "--apply", "train.py")
    assert done.status == 0 and "clamp_min" in project.read() and "nan_to_num" not in done.out + done.err, done.err
    assert project.report().findings == [] and project.read() != before
    done, unchanged = repairs.with_only(stage(project, bad=60, steps=80), {"range(1, 80 + 1)": "range(1, 60)"})
    assert unchanged and "did not get past step 60" in done.err, done.err
