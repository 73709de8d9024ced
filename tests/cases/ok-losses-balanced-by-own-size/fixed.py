import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(149)
net = nn.Sequential(nn.Linear(5, 16), nn.SiLU(), nn.Linear(16, 4))
opt = torch.optim.Adam(net.parameters(), lr=0.01)
best = None
for step in range(60):
    x = torch.randn(24, 5)
    out = net(x)
    depth = F.mse_loss(out[:, 0], 20 * x[:, 0])
    per_row = F.cross_entropy(out[:, 1:], x[:, 2:].argmax(1), reduction="none")
    focus = (1 - torch.exp(-per_row.detach())) ** 2
    kind = (focus * per_row).mean()
    loss = depth / depth.item() + kind / kind.detach()
    if best is None or depth < best:
        best = depth
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"best depth error {best.item():.2f}")
print("result %.8f" % sum(float(w.detach().double().norm()) for w in net.parameters()))
