import torch
import torch.nn.functional as F
from torch import nn


class Sparsemax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, scores):
        ordered = scores.sort(-1, descending=True).values
        excess = ordered.cumsum(-1) - 1
        size = (ordered * torch.arange(1, scores.size(-1) + 1) > excess).sum(-1, keepdim=True)
        out = (scores - excess.gather(-1, size - 1) / size).clamp(min=0)
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx, grad):
        support = ctx.saved_tensors[0] > 0
        kept = grad * support
        return support * (kept - kept.sum(-1, keepdim=True) / support.sum(-1, keepdim=True))


class Selector(nn.Module):
    def __init__(self, columns=9):
        super().__init__()
        self.choose = nn.Linear(columns, columns)
        self.predict = nn.Sequential(nn.Linear(columns, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, x):
        return self.predict(x * Sparsemax.apply(self.choose(x)))


torch.manual_seed(78)
model = Selector()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(50):
    x = torch.randn(32, 9)
    optimizer.zero_grad()
    F.mse_loss(model(x), torch.where(x[:, :1] > 0, x[:, 1:2], x[:, 2:3])).backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
