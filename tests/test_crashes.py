"""Crashes that are hard to see: late, deep, in threads, caught, or not ours at all."""

import pytest
from support.programs import CARRIED, CARRIED_LATE, NET
from support.speed import slow_except

LATE = {
    "carried-state": CARRIED_LATE,
    "inplace-write": """
for step in range(1, 5100):
    out = net(data)
    loss = out.square().mean()
    if step == 5001:
        out.detach().clamp_(max=0.5)  # to blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
""",
    "shared-graph": """
for step in range(1, 5100):
    out = net(data)
    optimizer.zero_grad()
    out.square().mean().backward()  # to blame
    if step > 5000:
        out.abs().mean().backward()
    optimizer.step()
""",
    "severed-graph": """
for step in range(1, 5100):
    out = net(data)
    if step > 5000:
        out = out.detach()  # to blame
    optimizer.zero_grad()
    out.square().mean().backward()
    optimizer.step()
""",
    "step-before-backward": """
for step in range(1, 5100):
    first, second = net(data).mean(), net(-data).mean()
    optimizer.zero_grad()
    first.backward()
    if step > 5000:
        optimizer.step()  # to blame
    second.backward()
    optimizer.step()
""",
    "accumulated-loss": """
total = 0.0
for step in range(1, 5100):
    total = total + net(data).mean()  # to blame
    optimizer.zero_grad()
    total.backward()
    optimizer.step()
    if step < 5000:
        total = 0.0
""",
}


@pytest.mark.parametrize("rule", slow_except(LATE, ["carried-state", "inplace-write"]))
def test_fault_that_first_appears_after_5000_steps(rule, project, runs):
    done = runs.watched_source(NET + LATE[rule])
    assert done.places == [(rule, project.write(NET + LATE[rule]).line())], done.err
    assert "step 5001" in done.err
    assert done.document["summary"]["inspected_passes"] < 500


def test_late_story_is_as_complete_as_an_early_one(runs):
    def story(source):
        (finding,) = runs.watched_source(source).findings
        return finding["variable"], [(item["role"], item["line"]) for item in finding["related"]]

    assert story(NET + LATE["carried-state"]) == story(CARRIED)


def test_every_cause_in_the_graph_is_reported(project):
    done = project.write(
        NET
        + """
embedded = nn.Linear(3, 3)(data)  # computed
state = torch.zeros(2, 3)
for step in range(3):
    state = net(embedded + state)  # carried
    state.sum().backward()
    optimizer.step()
"""
    ).report()
    assert set(done.places) == {
        ("stale-precompute", project.line("# computed")),
        ("carried-state", project.line("# carried")),
    }


def test_autograd_grad_and_whether_retaining_is_right(project):
    done = project.write(
        """
        from torch.autograd import grad
        x = torch.ones(3, requires_grad=True)
        y = x.exp()
        for row in range(3):
            grad(y[row], x)  # to blame
        """
    ).report()
    assert done.places == [("shared-graph", project.line())]
    assert done.findings[0]["evidence"]["retain_graph_is_right"] is True


def test_fault_in_a_thread_that_the_program_outlives(project):
    body = "".join(f"    {line}\n" for line in CARRIED.splitlines())
    done = project.write(f"import threading\ndef work():\n{body}\nthreading.Thread(target=work).start()\n").report()
    assert (done.status, done.places) == (0, [("carried-state", project.line())])


def test_write_to_what_a_custom_function_saved(project):
    done = project.write(
        """
        class Cube(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x ** 3
            @staticmethod
            def backward(ctx, upstream):
                return 3 * ctx.saved_tensors[0] ** 2 * upstream
        x = torch.ones(3, requires_grad=True) * 2
        y = Cube.apply(x)
        x += 1  # to blame
        y.sum().backward()
        """
    ).report()
    assert done.places == [("inplace-write", project.line())]
    assert done.findings[0]["variable"] == "x"


def test_error_that_the_program_survives_is_no_finding(project):
    done = project.write(
        NET
        + """
for step in range(12):
    loss = net(data).sum()
    optimizer.zero_grad()
    loss.backward()
    try:
        loss.backward()
    except RuntimeError:
        print("caught")
    optimizer.step()
"""
    ).report()
    assert (done.status, done.findings, done.out) == (0, [], "caught\n" * 12)


@pytest.mark.parametrize("handler", ["raise ValueError('wrapped') from error", "failed = True"])
def test_error_that_ends_the_program_by_a_detour_is_explained(handler, project):
    body = "".join(f"    {line}\n" for line in CARRIED.splitlines())
    done = project.write(f"try:\n{body}except RuntimeError as error:\n    {handler}\nraise SystemExit(3)\n").report()
    assert done.places == [("carried-state", project.line())]


def test_unrelated_error_passes_through(project):
    done = project.write(NET + "net(data).sum().backward()\nnet(torch.ones(5))\n").report()
    assert (done.status, done.findings) == (1, [])
    assert "could not be checked: the program ended with RuntimeError" in done.err


def test_crash_without_a_known_cause_is_marked_so(project):
    done = project.write(
        """
        y = torch.ones(3, requires_grad=True).exp()
        torch.autograd.graph.increment_version(y)
        y.sum().backward()
        """
    ).report()
    assert [finding["rule"] for finding in done.findings] == ["unexplained"]
    assert "shape [3]" in done.err


def test_unpack_hooks_are_never_run_by_the_diagnosis(project):
    done = project.write(
        """
        def unpack(tensor):
            print("unpacked")
            return tensor
        x = torch.ones(3, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.clone(), unpack):
            early = x.sin()
        y = x.exp()
        y.sum().backward()  # to blame
        (y + early).sum().backward()
        """
    ).report()
    assert (done.places, done.out) == ([("shared-graph", project.line())], "")


def test_deep_graph_that_was_inspected_is_freed_without_overflowing_the_stack(project):
    done = project.write(
        """
        value = torch.ones(1, requires_grad=True)
        for _ in range(80_000):
            value = value.sin()
        value.backward()
        del value
        """
    ).report()
    assert (done.status, done.document["summary"]["graph_nodes"]) == (0, 80_001)


@pytest.mark.slow
def test_graph_deeper_than_any_stack(project):
    done = project.write(
        """
        value = torch.ones(1, requires_grad=True).exp()
        for _ in range(300_000):
            value = -value
        value.backward()  # to blame
        value.backward()
        """
    ).report()
    assert done.places == [("shared-graph", project.line())]


@pytest.mark.parametrize(
    "write", ["torch.add(batch, 1, out=batch)", "torch.randn(2, 3, out=batch)", "torch.neg(other, out=batch)"]
)
def test_an_overwrite_through_out_is_found_on_every_torch(project, write):
    done = project.write(f"""
        net, batch, other = nn.Linear(3, 1), torch.ones(2, 3), torch.ones(2, 3)
        torch.abs(other, out=other), torch.abs(other, out=other)
        loss = net(batch).sum()
        {write}  # to blame
        loss.backward()
    """).report()
    assert done.places == [("inplace-write", project.line())], done.err
