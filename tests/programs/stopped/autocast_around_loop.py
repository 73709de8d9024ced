import sys

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 2))
opt = torch.optim.AdamW(net.parameters(), 1e-2)
with torch.autocast("cpu", torch.bfloat16, cache_enabled=not sys.argv[1:]):
    for _ in range(100):
        x = torch.randn(32, 8)
        loss = F.cross_entropy(net(x), (x[:, 0] > 0).long())
        opt.zero_grad()
        loss.backward()
        opt.step()
print(loss.item())
