import random
from collections import deque

import torch
import torch.nn.functional as F
from torch import nn

random.seed(1)
torch.manual_seed(201)
tide = torch.sin(0.3 * torch.arange(100.0))[:, None]
net = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 1))
opt = torch.optim.Adam(net.parameters(), lr=0.01)
recent = deque(tide[:6], maxlen=6)

for step, actual in enumerate(tide[6:]):
    forecast = net(torch.cat(list(recent)))  # cause: carried-state
    opt.zero_grad()
    F.mse_loss(forecast, actual).backward()
    opt.step()
    if step > 40 and random.random() < 0.3:
        recent.append(forecast)  # cause: carried-state
    else:
        recent.append(actual)

print("result", f"{sum(w.detach().double().abs().sum().item() for w in net.parameters()):.8f}")
