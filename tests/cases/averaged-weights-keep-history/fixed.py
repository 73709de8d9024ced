import torch
import torch.nn.functional as F
from torch import nn

from averaging import Polyak

torch.manual_seed(217)
net = nn.Sequential(nn.Linear(4, 16), nn.Mish(), nn.Linear(16, 3))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
average = Polyak(net, decay=0.9)
for step in range(80):
    clean = torch.randn(16, 3).sign()
    level, noise = torch.rand(16, 1), torch.randn(16, 3)
    opt.zero_grad()
    F.mse_loss(net(torch.cat([clean + level * noise, level], 1)), noise).backward()
    opt.step()
    average.update(net)
net.load_state_dict(average.shadow)
print("result", round(sum(w.detach().double().square().sum().item() for w in net.parameters()), 8))
