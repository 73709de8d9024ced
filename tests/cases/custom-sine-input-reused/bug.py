import torch
import torch.nn.functional as F
from torch import nn


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, phase):
        ctx.save_for_backward(phase)
        return phase.sin()

    @staticmethod
    def backward(ctx, upstream):
        (phase,) = ctx.saved_tensors
        return upstream * phase.cos()


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.lift = nn.Linear(2, 12)
        self.out = nn.Linear(24, 1)

    def forward(self, xy):
        phase = self.lift(xy)
        low = Sine.apply(phase)
        phase *= 4  # cause: inplace-write
        high = Sine.apply(phase)
        return self.out(torch.cat([low, high], 1))


torch.manual_seed(112)
field = Field()
opt = torch.optim.Adam(field.parameters(), lr=0.02)
for step in range(50):
    xy = torch.rand(64, 2) * 2 - 1
    opt.zero_grad()
    F.mse_loss(field(xy), torch.cos(4 * xy.norm(dim=1, keepdim=True))).backward()
    opt.step()
print("result", round(sum(w.detach().double().square().sum().item() for w in field.parameters()), 8))
