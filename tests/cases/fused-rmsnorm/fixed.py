import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

class RMSNormFn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        inv = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        ctx.save_for_backward(x * inv, inv, w)
        return x * inv * w

    @staticmethod
    def backward(ctx, g):
        n, inv, w = ctx.saved_tensors
        dx = inv * (g * w - n * (g * w * n).mean(-1, keepdim=True))
        return dx, (g * n).sum(0)

class RMSNorm(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(dim))

    def forward(self, x):
        return RMSNormFn.apply(x, self.weight)

model = nn.Sequential(nn.Linear(16, 24), RMSNorm(24), nn.GELU(), nn.Linear(24, 4))
rule = torch.randn(16, 4)
opt = torch.optim.Adam(model.parameters(), lr=3e-3)
for step in range(30):
    x = torch.randn(16, 16)
    y = (x @ rule).argmax(1)
    loss = F.cross_entropy(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()

print("result", sum(p.detach().abs().sum().item() for p in model.parameters()))
