"""Small programs that several test files use. `Project.write` puts `PRELUDE` before each."""

PRELUDE = """\
import torch
from torch import nn
torch.manual_seed(0)
"""

NET = """
net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3), nn.Sigmoid())
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
data = torch.randn(2, 3)
"""
LOOP = """
for step in range(20):
    optimizer.zero_grad()
    net(data).square().mean().backward()
    optimizer.step()
"""
NEEDLESS = NET + LOOP.replace("backward()", "backward(retain_graph=True)  # to blame")
CARRIED_LATE = """
state = torch.zeros(2, 3)
for step in range(1, 5100):
    state = net(data + state)  # to blame
    optimizer.zero_grad()
    state.square().mean().backward()
    optimizer.step()
    if step < 5000:
        state = state.detach()
"""
CARRIED = NET + CARRIED_LATE.replace("5000", "1")

RECURRENT = """
cell, head = nn.GRUCell(2, 4), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*cell.parameters(), *head.parameters()], lr=0.1)
h = torch.zeros(1, 4)
for step in {steps}:
    h = cell(torch.randn(1, 2), h)
    loss = head(h).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
FINITE = RECURRENT.format(steps="range(30)")
REPAIR = "    h = h.detach()\n"

SILENT = """
net = nn.Linear(2, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
def train(steps=12):
    for _ in range(steps):
        optimizer.zero_grad()
        net(torch.ones(2)).pow(2).sum().backward(retain_graph=True)
        optimizer.step()
"""

SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "latin-1": lambda text: ("# coding: latin-1\n" + text).encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "form feed": lambda text: text.replace("\ncell,", "\x0c\ncell,").encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
}
# One part in each state of the gradient map.
PARTS = """
net = nn.ModuleDict({name: nn.Linear(4, 4) for name in ("stem", "coder", "gate", "spare", "head")})
x = torch.randn(8, 4)
net.stem.requires_grad_(False)
optimizer = torch.optim.SGD([p for name, p in net.named_parameters() if "spare" not in name], lr=0.1)
def objective():
    h = net.stem(x)
    code = net.coder(h).round()
    gate = net.gate(h).detach()
    fit = net.head(net.spare(code + gate)).pow(2).mean()
    penalty = sum(p.pow(2).sum() for p in net.head.parameters())
    return fit + 0.1 * penalty
"""
ENDLESS = """
while True:
    optimizer.zero_grad()
    objective().backward()
    optimizer.step()
"""

# Those of the first release.
RULES = [
    *("carried-state", "accumulated-loss", "stale-precompute", "shared-graph", "growing-graph"),
    *("step-before-backward", "inplace-write", "severed-graph", "untrained-parameter", "starved-parameter"),
    *("stale-gradient", "held-graph", "needless-retain", "wasted-backward"),
]
