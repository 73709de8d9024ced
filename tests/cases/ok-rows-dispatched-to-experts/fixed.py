import torch
import torch.nn.functional as F
from torch import nn


class SparseExperts(nn.Module):
    def __init__(self, width=12, experts=4):
        super().__init__()
        self.router = nn.Linear(width, experts, bias=False)
        self.experts = nn.ModuleList(nn.Sequential(nn.Linear(width, 20), nn.ReLU(), nn.Linear(20, width)) for _ in range(experts))
        self.out = nn.Linear(width, 3)

    def forward(self, x):
        gates = self.router(x).softmax(-1)
        weight, chosen = gates.topk(2, dim=-1)
        order = chosen.flatten().argsort(stable=True)
        counts = torch.bincount(chosen.flatten(), minlength=len(self.experts))
        rows = order // 2
        done = torch.cat([expert(part) for expert, part in zip(self.experts, x[rows].split(counts.tolist()))])
        mixed = x.index_add(0, rows, done * weight.flatten()[order, None])
        balance = len(self.experts) * (gates.mean(0) * counts / counts.sum()).sum()
        return self.out(mixed), balance


torch.manual_seed(64)
model = SparseExperts()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(45):
    x = torch.randn(32, 12)
    logits, balance = model(x)
    loss = F.cross_entropy(logits, (x[:, :3] * x[:, 3:6]).argmax(1)) + 0.01 * balance
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
