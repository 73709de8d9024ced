import torch
from torch import nn

torch.manual_seed(0)
base = torch.randn(8, 8)
down, up = nn.Parameter(torch.randn(2, 8) * 0.3), nn.Parameter(torch.randn(8, 2) * 0.3)
x = torch.randn(64, 8)
y = x @ (base + torch.randn(8, 2) @ torch.randn(2, 8)).T
optimizer = torch.optim.Adam([down, up], lr=0.1)
delta_w = up @ down  # cause: stale-precompute
for step in range(60):
    task = (x @ (base + delta_w).T - y).pow(2).mean()
    loss = task + 1e-4 * (down.pow(2).sum() + up.pow(2).sum())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"result {sum(p.detach().double().abs().sum().item() for p in (down, up)):.8f}")
