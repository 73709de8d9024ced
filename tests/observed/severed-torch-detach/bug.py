import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for step in range(40):
    x = torch.randn(16, 4)
    out = net(x)
    fit = F.mse_loss(out, x[:, :1])
    penalty = torch.detach(out.abs().mean())  # cause: severed-graph
    loss = fit + penalty
    opt.zero_grad()
    loss.backward()
    opt.step()
print("result", sum(p.detach().double().sum().item() for p in net.parameters()))
