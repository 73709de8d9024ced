import torch
import torch.nn.functional as F
from torch import nn


class FixedPoint(torch.autograd.Function):
    """z = tanh(z W^T + u), differentiated by the implicit function theorem."""

    @staticmethod
    def forward(ctx, weight, u):
        z = torch.zeros_like(u)
        for _ in range(60):
            z, before = torch.tanh(z @ weight.t() + u), z
            if (z - before).abs().max() < 1e-5:
                break
        ctx.save_for_backward(weight, z)
        return z

    @staticmethod
    def backward(ctx, grad):
        weight, z = ctx.saved_tensors
        slope = 1 - z * z
        adjoint = grad
        for _ in range(25):
            adjoint = grad + (adjoint * slope) @ weight
        du = adjoint * slope
        return du.t() @ z, du


class DEQ(nn.Module):
    def __init__(self):
        super().__init__()
        self.inject, self.out = nn.Linear(6, 14), nn.Linear(14, 2)
        self.weight = nn.Parameter(torch.randn(14, 14))

    def forward(self, x):
        return self.out(FixedPoint.apply(0.9 * self.weight / self.weight.norm(), self.inject(x)))


torch.manual_seed(75)
x = torch.randn(192, 6)
y = (x[:, 0] + x[:, 1] * x[:, 2] > 0).long()
model = DEQ()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for epoch in range(5):
    for pick in torch.randperm(192).split(24):
        optimizer.zero_grad()
        F.cross_entropy(model(x[pick]), y[pick]).backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
