import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(118)
x = torch.randn(160, 6)
y = (x[:, :3]).argmax(1)
loader = DataLoader(TensorDataset(torch.arange(160), x, y), batch_size=16, shuffle=True)
net = nn.Sequential(nn.Linear(6, 20), nn.ReLU(), nn.Linear(20, 3))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
difficulty = torch.zeros(160)

for epoch in range(6):
    for ids, xb, yb in loader:
        per_row = F.cross_entropy(net(xb), yb, reduction="none")
        difficulty[ids] = per_row.detach()
        opt.zero_grad()
        per_row.mean().backward()
        opt.step()

print("rows to relabel", difficulty.topk(5).indices.tolist())
print("result", round(sum(w.detach().double().square().sum().item() for w in net.parameters()), 8))
