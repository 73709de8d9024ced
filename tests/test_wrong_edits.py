"""The judge on real trials: each of these edits ends the fault, and is wrong."""

import pytest
from support.programs import FINITE, REPAIR
from support.repairs import with_only

UNWATCHED = "--ignore", "growing-graph,severed-graph,stale-gradient,starved-parameter"  # the judge must see for itself
LOOP = """
net, head = nn.Sequential(nn.Linear(3, 4), nn.Tanh()), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*net.parameters(), *head.parameters()], lr=0.05)
{}
for step in range(30):
    x = torch.randn(8, 3)
    {}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
MADE_ONCE = LOOP.format(
    "probe = net(torch.ones(3))", "size = probe.square().sum()\n    loss = head(net(x)).square().mean() + size"
)
ANCHORED = LOOP.format(
    "grid = torch.eye(3)\nanchor = net(grid)",
    "drift = (net(grid) - anchor).square().sum()\n    loss = head(net(x)).square().mean() + drift",
)
TWO_PASSES = LOOP.format("", "shared = net(x)\n    loss = shared.square().mean()").replace(
    "    loss.backward()", "    head(shared).square().mean().backward()\n    loss.backward()"
)
BUILT = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.raw = nn.Parameter(torch.ones(3))
        self.scale = self.raw.exp()
build = lambda: (model := Model(), torch.optim.SGD(model.parameters(), lr=0.05))
model, optimizer = build()
for step in range(30):
    optimizer.zero_grad()
    (model.scale * torch.randn(3)).square().sum().backward()
    optimizer.step()
"""


def test_the_right_edit_is_accepted(project):
    done, unchanged = with_only(project.write(FINITE), {"optimizer.step()\n": "optimizer.step()\n" + REPAIR})
    assert (done.status, unchanged) == (0, False)


@pytest.mark.parametrize(
    ("program", "edit", "reason"),
    [
        (FINITE, {"head(h)": "head(h.detach())"}, "nothing updates `cell.bias_hh`"),
        (FINITE, {"2), h)": "2), torch.ones(1, 4))"}, "it changes the loss of step 1"),
        (TWO_PASSES, {"head(shared)": "head(shared.detach())"}, "no longer trains `net[0].bias`"),
        (MADE_ONCE, {"ones(3))": "ones(3)).detach()"}, "no longer trains `net[0].bias`, `net[0].weight`"),
        (ANCHORED, {"    drift =": "    anchor = net(grid)\n    drift ="}, "`drift` then gives `net[0].bias`"),
        (BUILT, {"    optimizer.zero": "    model, optimizer = build()\n    optimizer.zero"}, "anew during training"),
        (
            FINITE,
            {"    optimizer.step()\n": f"    if step % 2:\n        optimizer.step()\n{REPAIR}"},
            "cleared unused",
        ),
        (
            FINITE,
            {"    optimizer.step()\n": f"    optimizer.step()\n    optimizer.step()\n{REPAIR}"},
            "would be updated more often",
        ),
    ],
    ids=[
        "starved",
        "other values",
        "first of two",
        "frozen cache",
        "compared with itself",
        "made anew",
        "fewer updates",
        "more",
    ],
)
def test_a_wrong_edit_is_rejected(project, program, edit, reason):
    done, unchanged = with_only(project.write(program), edit, *UNWATCHED)
    assert (done.status, unchanged) == (1, True), done.err
    assert reason in done.err and "an edit: rejected" in done.err, done.err


def test_an_edit_that_leaves_the_graph_growing_is_rejected(project):
    project.write("""
        layer = nn.Linear(2, 1)
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)
        average = torch.zeros(1)
        for step in range(40):
            average = 0.9 * average + layer(torch.randn(2)).tanh()
            optimizer.zero_grad()
            average.pow(2).sum().backward()
            optimizer.step()
    """)
    done, unchanged = with_only(project, {"backward()": "backward(retain_graph=True)"}, *UNWATCHED)
    assert (done.status, unchanged) == (1, True)
    assert "the graph grows from step to step" in done.err


def test_an_edit_that_thins_a_term_is_only_offered(project):
    gated = "h = net(x)\n    h += 1\n    loss = head(h * h.sigmoid()).square().mean()"
    edit = {"h += 1": "h = h + 1", "h.sigmoid()": "h.detach().sigmoid()"}
    done, unchanged = with_only(project.write(LOOP.format("", gated)), edit)
    assert unchanged and "but part of `loss` no longer trains `net[0].bias`" in done.err, done.err


def test_weights_that_are_plain_tensors_count_before_their_first_update(project):
    project.write("""
        a, b = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
        for step in range(30):
            shared = (a * b).tanh()
            shared.sum().backward()
            (shared * b).square().sum().backward()
            with torch.no_grad():
                for weight in (a, b):
                    weight -= 0.01 * weight.grad
                    weight.grad = None
    """)
    done, unchanged = with_only(project, {"(shared * b)": "(shared.detach() * b)"})
    assert (done.status, unchanged) == (1, True) and "no longer trains `a`" in done.err


@pytest.mark.parametrize(
    ("program", "added"),
    [(MADE_ONCE, "+    probe = net(torch.ones(3))\n"), (ANCHORED, "+anchor = net(grid).detach()\n")],
)
def test_what_is_trained_is_recomputed_and_what_is_compared_with_is_kept(project, program, added):
    done = project.write(program).gradwhy("fix", "train.py")
    assert (done.status, added in done.out) == (0, True), done.err


def test_of_two_detaches_only_the_one_at_fault_goes(project):
    project.write("""
        student, teacher = nn.Linear(3, 2), nn.Linear(3, 2)
        optimizer = torch.optim.SGD(student.parameters(), lr=0.05)
        for step in range(30):
            x = torch.randn(8, 3)
            guess, goal = student(x), teacher(x)
            guess, goal = guess.detach(), goal.detach()
            optimizer.zero_grad()
            (guess - goal).square().mean().backward()
            optimizer.step()
    """)
    done = project.gradwhy("fix", "train.py")
    assert [line for line in done.out.splitlines() if line.startswith("+ ")] == ["+    goal = goal.detach()"], done.err


def test_of_two_cuts_from_trained_weights_the_one_that_starves_a_parameter_goes(project):
    project.write("""
        encoder, book = nn.Linear(3, 2), nn.Embedding(4, 2)
        optimizer = torch.optim.SGD([*encoder.parameters(), *book.parameters()], lr=0.05)
        for step in range(30):
            z = encoder(torch.randn(8, 3))
            code = book(torch.cdist(z.detach(), book.weight.detach()).argmin(1))
            pull = nn.functional.mse_loss(code.detach(), z.detach())
            optimizer.zero_grad()
            (z.square().mean() + pull).backward()
            optimizer.step()
    """)
    assert "+     pull = nn.functional.mse_loss(code, z.detach())\n" in project.report().err
    done = project.gradwhy("fix", "train.py")
    assert (done.status, "+    pull = nn.functional.mse_loss(code, z.detach())\n" in done.out) == (0, True), done.err


@pytest.mark.parametrize(("shuffle", "edit"), [("True", "h = torch.zeros(1, 4)"), ("False", "h = h.detach()")])
def test_whether_batches_are_independent_is_read_from_the_loader(project, shuffle, edit):
    loader = "torch.utils.data.DataLoader(range(30), shuffle=is_train)"
    done = project.write(f"is_train = {shuffle}\n" + FINITE.replace("range(30)", loader)).gradwhy("fix", "train.py")
    assert (done.status, f"+    {edit}\n" in done.out) == (0, True), done.err
