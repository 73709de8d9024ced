import torch
import torch.nn.functional as F
from torch import nn


class Quantise(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, step_size):
        ctx.save_for_backward(x / step_size)
        return (x / step_size).round() * step_size

    @staticmethod
    def backward(ctx, g):
        return g, None  # cause: starved-parameter


class LearnedStep(nn.Module):
    def __init__(self):
        super().__init__()
        self.step_size = nn.Parameter(torch.tensor(0.5))  # cause: starved-parameter

    def forward(self, x):
        return Quantise.apply(x, self.step_size)  # cause: starved-parameter


torch.manual_seed(223)
net = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), LearnedStep(), nn.Linear(12, 2))
opt = torch.optim.Adam(net.parameters(), lr=5e-3)  # cause: starved-parameter
for step in range(55):
    x = torch.randn(24, 6)
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :2]).backward()
    opt.step()
print("result", round(sum(w.detach().double().square().sum().item() for w in net.parameters()), 8))
