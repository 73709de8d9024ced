"""Five layers, of which one learns. `gradwhy map` says why the others do not."""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.ModuleDict({name: nn.Linear(4, 4) for name in ("stem", "coder", "gate", "spare", "head")})
net.stem.requires_grad_(False)
optimizer = torch.optim.SGD([p for name, p in net.named_parameters() if "spare" not in name], lr=0.1)

for x in torch.randn(100, 8, 4):
    features = net.stem(x)
    code = net.coder(features).round()
    gate = net.gate(features).detach()
    fit = net.head(net.spare(code + gate)).pow(2).mean()
    penalty = sum(p.pow(2).sum() for p in net.head.parameters())
    optimizer.zero_grad()
    (fit + 0.1 * penalty).backward()
    optimizer.step()
