import torch
from torch import nn

SETTLE = 700
torch.manual_seed(132)
steer = nn.Sequential(nn.Linear(3, 6), nn.Tanh(), nn.Linear(6, 1))
opt = torch.optim.SGD(steer.parameters(), lr=0.02)
road = torch.sin(torch.arange(760.0)[:, None] * torch.tensor([0.05, 0.11, 0.23]))
last_angle = None

for step, view in enumerate(road):
    angle = steer(view)
    loss = (angle - view[0] + 0.5 * view[1]).square().sum()
    if step >= SETTLE:
        loss = loss + 0.5 * (angle - last_angle).square().sum()
    last_angle = angle.detach()
    opt.zero_grad()
    loss.backward()
    opt.step()

print("result", f"{sum(w.detach().double().abs().sum().item() for w in steer.parameters()):.8f}")
