import torch
import torch.nn.functional as F
from torch import nn


class GCN(nn.Module):
    def __init__(self, adjacency):
        super().__init__()
        degree = adjacency.sum(1).rsqrt()
        self.register_buffer("propagate", degree[:, None] * adjacency * degree[None, :])
        self.first, self.second = nn.Linear(12, 16), nn.Linear(16, 3)

    def forward(self, papers):
        h = F.dropout(F.relu(self.propagate @ self.first(papers)), 0.3, self.training)
        return F.log_softmax(self.propagate @ self.second(h), dim=1)


torch.manual_seed(26)
field = torch.randint(3, (60,))
papers = 0.5 * torch.randn(3, 12)[field] + torch.randn(60, 12)
cites = torch.rand(60, 60) < torch.where(field[:, None] == field[None, :], 0.12, 0.01)
model = GCN((cites | cites.t() | torch.eye(60, dtype=torch.bool)).float())
known = torch.arange(60) < 36
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
for epoch in range(50):
    optimizer.zero_grad()
    F.nll_loss(model(papers)[known], field[known]).backward()
    optimizer.step()
model.eval()
with torch.no_grad():
    print("accuracy", (model(papers).argmax(1) == field)[~known].float().mean().item())
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
