"""Validation messages are formatted lazily at the end of the run."""
import functools

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(47)

def mlp(n_in, width, n_out):
    return nn.Sequential(nn.Linear(n_in, width), nn.SiLU(), nn.Linear(width, n_out))

class Report:
    def __init__(self):
        self.pending = []

    def note(self, template, **values):
        self.pending.append(functools.partial(template.format, **{k: v.item() for k, v in values.items()}))

    def last(self):
        return self.pending[-1]()

net, report, held_out = mlp(5, 24, 1), Report(), torch.randn(64, 5)
opt = torch.optim.Adam(net.parameters(), 1e-2)
for step in range(90):
    x = torch.randn(32, 5)
    loss = F.mse_loss(net(x), x[:, :1].sin())
    opt.zero_grad()
    loss.backward()
    opt.step()
    report.note("val {val:.3f}", val=F.mse_loss(net(held_out), held_out[:, :1].sin()))
print(report.last())

print("result", sum(p.detach().abs().sum().item() for p in net.parameters()))
