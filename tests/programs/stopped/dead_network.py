import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 1))
opt = torch.optim.Adam(net.parameters(), 1.0)
alive = []
for step in range(1, 601):
    x = torch.randn(64, 8)
    loss = (net(x) - x[:, :1].sin()).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if net[0].weight.grad.any():
        alive.append(step)
print(len(alive), "steps had a gradient in net[0]; the last ones:", alive[-8:])
