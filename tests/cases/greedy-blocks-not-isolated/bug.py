import torch
import torch.nn.functional as F
from torch import nn


class LocalBlock(nn.Module):
    """A block that learns from a classifier of its own."""

    def __init__(self, fan_in, width):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(fan_in, width), nn.ReLU(), nn.Linear(width, width), nn.Tanh())
        self.probe = nn.Linear(width, 3)
        self.opt = torch.optim.Adam(self.parameters(), lr=0.01)

    def learn(self, x, y):
        h = self.body(x)  # cause: step-before-backward
        self.opt.zero_grad()
        F.cross_entropy(self.probe(h), y).backward(retain_graph=True)
        self.opt.step()  # cause: step-before-backward
        return h  # cause: step-before-backward


torch.manual_seed(209)
blocks = nn.ModuleList([LocalBlock(6, 12), LocalBlock(12, 12), LocalBlock(12, 8)])
for step in range(30):
    signal = torch.randn(20, 6)
    y = signal[:, ::2].argmax(1)
    for block in blocks:
        signal = block.learn(signal, y)  # cause: step-before-backward
print("result %.8f" % sum(float(w.detach().double().norm()) for w in blocks.parameters()))
