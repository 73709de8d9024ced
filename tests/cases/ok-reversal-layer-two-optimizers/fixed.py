import torch
import torch.nn.functional as F
from torch import nn


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, g):
        return -ctx.strength * g, None


torch.manual_seed(150)
body, label_head, site_head = nn.Sequential(nn.Linear(6, 10), nn.ReLU()), nn.Linear(10, 2), nn.Linear(10, 2)
optimizers = [
    torch.optim.Adam([*body.parameters(), *label_head.parameters()], lr=0.01),
    torch.optim.SGD(site_head.parameters(), lr=0.1),
]
site = torch.arange(2).repeat(12)
for step in range(45):
    x = torch.randn(24, 6) + 0.7 * site[:, None]
    h = body(x)
    loss = F.cross_entropy(label_head(h), (x[:, 0] > x[:, 1]).long())
    loss = loss + F.cross_entropy(site_head(Reverse.apply(h, step / 45)), site)
    loss.backward()
    for opt in optimizers:
        opt.step()
        opt.zero_grad()
print("result", round(sum(w.detach().double().square().sum().item() for w in nn.ModuleList([body, label_head, site_head]).parameters()), 8))
