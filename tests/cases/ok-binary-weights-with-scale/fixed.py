import torch
import torch.nn.functional as F
from torch import nn


class Binarise(torch.autograd.Function):
    """XNOR-style weights: the sign times the mean size of the row; clipped straight-through gradient."""

    @staticmethod
    def forward(ctx, weight):
        ctx.save_for_backward(weight)
        return weight.sign() * weight.abs().mean(1, keepdim=True)

    @staticmethod
    def backward(ctx, grad):
        (weight,) = ctx.saved_tensors
        return grad * (weight.abs() <= 1)


class BinaryLinear(nn.Linear):
    def forward(self, x):
        return F.linear(x, Binarise.apply(self.weight), self.bias)


torch.manual_seed(37)
centres = torch.randn(5, 16)
model = nn.Sequential(nn.Linear(16, 24), nn.Hardtanh(), BinaryLinear(24, 24), nn.Hardtanh(), BinaryLinear(24, 5))
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
for step in range(50):
    y = torch.randint(5, (24,))
    loss = F.cross_entropy(model(centres[y] + torch.randn(24, 16)), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
