"""It has a starved layer. Run again, it resumes from its checkpoint, and makes nine updates."""

import os

import torch
from torch import nn

torch.manual_seed(0)
net = nn.ModuleDict({"body": nn.Linear(4, 4), "head": nn.Linear(4, 1)})
opt = torch.optim.SGD(net.parameters(), lr=0.05)
start = 0
if os.path.exists("last.pt"):
    saved = torch.load("last.pt")
    net.load_state_dict(saved["net"])
    start = saved["step"] + 1
for step in range(start, 110):
    loss = net["head"](net["body"](torch.randn(8, 4)).detach()).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 50 == 0:
        torch.save({"net": net.state_dict(), "step": step}, "last.pt")
