import numpy as np
import torch
from torch import nn


def cheapest(costs, count=3):
    choice = np.zeros_like(costs)
    np.put_along_axis(choice, np.argsort(costs, axis=1)[:, :count], 1.0, axis=1)
    return choice


class BlackboxSolver(torch.autograd.Function):
    """The solver is piecewise constant; the backward is that of an interpolation of it (Vlastelica et al.)."""

    @staticmethod
    def forward(ctx, costs, strength):
        ctx.costs, ctx.strength = costs.detach().numpy().copy(), strength
        ctx.choice = cheapest(ctx.costs)
        return torch.tensor(ctx.choice)

    @staticmethod
    def backward(ctx, grad):
        nudged = cheapest(ctx.costs + ctx.strength * grad.numpy())
        return torch.from_numpy((nudged - ctx.choice) / ctx.strength), None


torch.manual_seed(80)
hidden_cost = torch.randn(6, 8)
model = nn.Sequential(nn.Linear(6, 20), nn.ReLU(), nn.Linear(20, 8))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(45):
    offers = torch.randn(16, 6)
    best = torch.from_numpy(cheapest((offers @ hidden_cost).numpy()))
    choice = BlackboxSolver.apply(model(offers), 10.0)
    hamming = (choice * (1 - best) + (1 - choice) * best).sum(1).mean()
    optimizer.zero_grad()
    hamming.backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
