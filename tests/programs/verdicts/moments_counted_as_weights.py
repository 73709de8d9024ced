"""Ten weights, and as many moments that are kept as parameters."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(9, 1)
moments = nn.ParameterList(nn.Parameter(torch.zeros_like(p), requires_grad=False) for p in model.parameters())
for _step in range(30):
    x = torch.randn(8, 9)
    model.zero_grad()
    (model(x) - x.sum(1, keepdim=True)).pow(2).mean().backward()
    with torch.no_grad():
        for weight, moment in zip(model.parameters(), moments, strict=False):
            moment.mul_(0.9).add_(weight.grad)
            weight.sub_(0.01 * moment)

print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")
