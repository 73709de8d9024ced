import torch
import torch.nn.functional as F
from torch import nn

from engine import Engine

torch.manual_seed(119)
net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 2))
engine = Engine(net, lr=0.01)
for step in range(35):
    tiles = torch.randn(10, 1, 6, 6)
    brighter_top = (tiles[:, 0, :3].mean((1, 2)) > tiles[:, 0, 3:].mean((1, 2))).long()
    engine.minimise(F.cross_entropy(net(tiles), brighter_top))
print("result", f"{sum(w.detach().double().abs().sum().item() for w in net.parameters()):.8f}")
