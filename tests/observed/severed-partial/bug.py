import functools

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
def lp(t, p):
    return t.abs().pow(p).mean().detach()  # cause: severed-graph
l1 = functools.partial(lp, p=1)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for step in range(40):
    x = torch.randn(16, 4)
    out = net(x)
    fit = F.mse_loss(out, x[:, :1])
    penalty = l1(out)
    loss = fit + penalty
    opt.zero_grad()
    loss.backward()
    opt.step()
print("result", sum(p.detach().double().sum().item() for p in net.parameters()))
