import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class GhostBatchNorm(nn.Module):
    def __init__(self, width, ghost=8, momentum=0.1):
        super().__init__()
        self.ghost, self.momentum = ghost, momentum
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))

    def forward(self, x):
        if not self.training:
            return (x - self.running_mean) / (self.running_var + 1e-5).sqrt() * self.weight + self.bias
        groups = x.view(-1, self.ghost, x.size(1))
        mean, var = groups.mean(1, keepdim=True), groups.var(1, unbiased=False, keepdim=True)
        with torch.no_grad():
            self.running_mean.lerp_(mean.mean((0, 1)), self.momentum)
            self.running_var.lerp_(var.mean((0, 1)), self.momentum)
        return ((groups - mean) / (var + 1e-5).sqrt()).view_as(x) * self.weight + self.bias


torch.manual_seed(22)
x = torch.randn(384, 9)
y = (x[:, 0] + x[:, 1] * x[:, 2] > 0).long()
model = nn.Sequential(nn.Linear(9, 20, bias=False), GhostBatchNorm(20), nn.ReLU(), nn.Linear(20, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
loader = DataLoader(TensorDataset(x[:320], y[:320]), batch_size=32, shuffle=True, drop_last=True)
for epoch in range(4):
    model.train()
    for rows, churned in loader:
        optimizer.zero_grad()
        F.cross_entropy(model(rows), churned).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print("accuracy", (model(x[320:]).argmax(1) == y[320:]).float().mean().item())
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
