"""Good practice that looks like a zero gradient, a stall, a cut recurrence or a NaN, and the faults just beside it."""

import textwrap

import pytest

LOOP = """
import math
import torch.nn.functional as F
from torch.distributions import Normal
net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4))
{setup}
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
for step in range(40):
    x, loss = torch.randn(8, 4), 0
{body}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
CELL = "net = nn.ModuleList([nn.GRUCell(4, 4), nn.Linear(4, 4)])"
FIT = "y = net(x)\nloss = F.mse_loss(y, x)"
SOUND = {
    "recycling": (
        CELL,
        """
        h = torch.zeros(8, 4)
        for _ in range(4):
            h = net[0](x, h.detach())
        loss = F.mse_loss(net[1](h), x)
        """,
    ),
    "a policy's action": (
        "",
        """
        for t in range(6):
            policy = Normal(net(x), 1.0)
            action = policy.rsample().detach()
            x = 0.9 * x + 0.1 * action
            loss = loss + (policy.log_prob(action) * x.square()).mean()
        """,
    ),
    "an environment in NumPy": (
        "",
        """
        for t in range(6):
            policy = Normal(net(x), 1.0)
            action = policy.rsample().tanh()
            x = torch.from_numpy(0.9 * x.numpy() + action.detach().numpy())
            loss = loss + 0.01 * (policy.log_prob(action.detach()) * x.square()).mean()
        """,
    ),
    "tokens that are fed back": (
        "net = nn.ModuleList([nn.Embedding(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)])",
        """
        tokens = torch.zeros(8).long()
        for target in torch.randint(4, (5, 8)):
            h = net[1](net[0](tokens))
            loss = loss + F.cross_entropy(net[2](h), target)
            tokens = h.detach().argmax(1)
        """,
    ),
    "a bound that holds": ("", FIT + " + (y - y.clamp(-50, 50)).square().mean()"),
    "a detached bound": ("", FIT + "\ninside = y.detach().clamp(-50, 50)\nloss = loss + F.mse_loss(y, inside)"),
    "a term with the weight 0": ("", FIT + " + 0.0 * y.abs().mean()"),
    "a pull towards whole numbers": ("", FIT + " + (y - y.round()).abs().mean()"),
    "a small rate": ("", FIT + "\noptimizer.param_groups[0]['lr'] = 1e-2 if step < 5 else 5e-7"),
    "a weight that begins infinite": (
        "net = nn.Linear(4, 4); net.top = nn.Parameter(torch.tensor([math.inf, 1, 1, 1]))",
        "loss = F.mse_loss(torch.minimum(net(x), net.top), x)",
    ),
    "a NaN in the gradient of an input": ("", FIT + " + torch.zeros(3, requires_grad=True).sqrt().sum()"),
    "hooks that mend the gradients": (
        "for weight in net.parameters(): weight.register_hook(lambda gradient: gradient.nan_to_num(0, 0, 0))",
        "loss = (net(x) * (step % 9 > 0)).square().sum(1).sqrt().mean()",
    ),
}
FAULTY = {
    "cut-recurrence": (
        CELL,
        """
        h = torch.randn(8, 4)
        for t in range(4):
            h = net[0](x.roll(t, 0), h.detach())  # to blame
        loss = F.mse_loss(net[1](h), x)
        """,
    ),
    "zero-gradient": (
        "",
        "y = net[2](net[0](x))\nloss = F.mse_loss(y, x)\nloss += F.mse_loss(y, y.detach())  # to blame",
    ),
}


def report(project, setup, body):
    return project.write(LOOP.format(setup=setup, body=textwrap.indent(textwrap.dedent(body), "    "))).report()


@pytest.mark.parametrize("name", SOUND)
def test_good_practice_draws_no_finding(project, name):
    done = report(project, *SOUND[name])
    assert (done.status, done.findings) == (0, []) and "no faults found" in done.err, done.err


@pytest.mark.parametrize("rule", FAULTY)
def test_the_fault_beside_it_is_named(project, rule):
    done = report(project, *FAULTY[rule])
    assert done.places == [(rule, project.line())], done.err
