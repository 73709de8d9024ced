import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(244)
net = nn.Sequential(nn.Linear(8, 16), nn.Hardtanh(), nn.Linear(16, 2))
matrices = [net[0].weight, net[2].weight]
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for step in range(50):
    x = torch.randn(24, 8)
    precise = [w.data.clone() for w in matrices]
    for w in matrices:
        w.data.copy_(w.data.sign() * w.data.abs().mean())
    opt.zero_grad()
    F.cross_entropy(net(x), (x[:, :3].sum(1) > 0).long()).backward()
    for w, kept in zip(matrices, precise):
        w.data.copy_(kept)
    opt.step()
print("result", round(sum(w.detach().double().square().sum().item() for w in net.parameters()), 8))
