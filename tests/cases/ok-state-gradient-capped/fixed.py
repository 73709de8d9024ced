import torch
import torch.nn.functional as F
from torch import nn


class CapNorm(torch.autograd.Function):
    """The identity; caps the norm of each row's gradient on its way back through time."""

    @staticmethod
    def forward(ctx, state, limit):
        ctx.limit = limit
        return state.clone()

    @staticmethod
    def backward(ctx, grad):
        norm = grad.norm(dim=1, keepdim=True)
        return grad * (ctx.limit / (norm + 1e-12)).clamp(max=1.0), None


class Adder(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.out = nn.RNNCell(1, 16), nn.Linear(16, 1)

    def forward(self, numbers):
        state = numbers.new_zeros(len(numbers), 16)
        for column in numbers.unbind(1):
            state = CapNorm.apply(self.cell(column, state), 0.05)
        return self.out(state)


torch.manual_seed(40)
model = Adder()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(50):
    numbers = torch.randn(16, 7, 1)
    optimizer.zero_grad()
    F.mse_loss(model(numbers), numbers.sum(1)).backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
