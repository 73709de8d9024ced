import copy

import torch
import torch.nn.functional as F
from torch import nn


def adapt(start, slope):
    learner = copy.deepcopy(start)
    opt = torch.optim.SGD(learner.parameters(), lr=0.05)
    for x in torch.randn(4, 10, 1):
        opt.zero_grad()
        F.mse_loss(learner(x), slope * x.abs()).backward()
        opt.step()
    return learner


torch.manual_seed(252)
meta = nn.Sequential(nn.Linear(1, 12), nn.ReLU(), nn.Linear(12, 1))
meta_opt = torch.optim.Adam(meta.parameters(), lr=0.01)
for slope in 0.5 + torch.rand(32):
    learner = adapt(meta, slope)
    for p, moved in zip(meta.parameters(), learner.parameters()):
        p.grad = p.data - moved.data
    meta_opt.step()
print("result", round(sum(w.detach().double().square().sum().item() for w in meta.parameters()), 8))
