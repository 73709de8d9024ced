import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
opt = torch.optim.SGD(net[2].parameters(), lr=0.05)  # cause: untrained-parameter
for step in range(40):
    x = torch.randn(16, 4)
    loss = F.mse_loss(net(x), x[:, :1])
    net.zero_grad()
    loss.backward()
    for p in net[0].parameters():
        g = p.grad
        size = g.norm().item()
    opt.step()
print("result", sum(p.detach().double().sum().item() for p in net.parameters()))
