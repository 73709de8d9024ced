import torch
import torch.nn.functional as F
from torch import nn

CLIP, NOISE, LR = 1.0, 0.05, 0.2
torch.manual_seed(108)
net = nn.Sequential(nn.Linear(4, 10), nn.Tanh(), nn.Linear(10, 2))
weights = list(net.parameters())

for step in range(30):
    x = torch.randn(5, 4)
    each = F.cross_entropy(net(x), (x.sum(1) > 0).long(), reduction="none")  # cause: shared-graph
    summed = [torch.zeros_like(w) for w in weights]
    for i in range(len(x)):
        net.zero_grad()
        each[i].backward()  # cause: shared-graph
        size = torch.cat([w.grad.flatten() for w in weights]).norm()
        for total, w in zip(summed, weights):
            total += w.grad * (CLIP / size).clamp(max=1)
    with torch.no_grad():
        for total, w in zip(summed, weights):
            w -= LR * (total + NOISE * torch.randn_like(w)) / len(x)

print("result", round(sum(w.detach().double().square().sum().item() for w in weights), 8))
