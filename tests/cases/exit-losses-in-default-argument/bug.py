import torch
import torch.nn.functional as F
from torch import nn


def supervise(stages, exits, x, y, losses=[]):  # cause: accumulated-loss
    for stage, leave in zip(stages, exits):
        x = F.gelu(stage(x))
        losses.append(F.cross_entropy(leave(x), y))  # cause: accumulated-loss
    return sum(losses) / len(losses)


torch.manual_seed(203)
stages = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))
exits = nn.ModuleList(nn.Linear(8, 3) for _ in range(3))
weights = [*stages.parameters(), *exits.parameters()]
opt = torch.optim.Adam(weights, lr=0.01)
for step in range(36):
    x = torch.randn(20, 8)
    opt.zero_grad()
    supervise(stages, exits, x, x[:, 5:].argmin(1)).backward()
    opt.step()
print("result", f"{sum(w.detach().double().abs().sum().item() for w in weights):.8f}")
