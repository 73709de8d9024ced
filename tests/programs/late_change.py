import copy
import sys

import torch
from torch import nn

kind, at, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.01)
for step in range(steps):
    if kind == "reload" and step == at:
        net = copy.deepcopy(net)  # "go back to the best model": the optimizer keeps the old one
    if kind == "head" and step == at:
        net[2] = nn.Linear(4, 1)  # a new head that the optimizer does not hold
    loss = net(torch.randn(8, 4)).pow(2).mean()
    if kind != "nozero" or step < at:
        opt.zero_grad()
    loss.backward()
    opt.step()
