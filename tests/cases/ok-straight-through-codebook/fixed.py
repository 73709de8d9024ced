import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(141)
enc, dec, book = nn.Linear(8, 3), nn.Linear(3, 8), nn.Embedding(6, 3)
parts = nn.ModuleList([enc, dec, book])
opt = torch.optim.Adam(parts.parameters(), lr=0.02)
for step in range(50):
    x = torch.randn(32, 8)
    z = enc(x)
    nearest = torch.cdist(z, book.weight).argmin(1)
    code = book(nearest)
    passed = z + (code - z).detach()
    loss = F.mse_loss(dec(passed), x) + F.mse_loss(code, z.detach()) + 0.25 * F.mse_loss(z, code.detach())
    opt.zero_grad()
    loss.backward()
    opt.step()
print("result", f"{sum(w.detach().double().abs().sum().item() for w in parts.parameters()):.8f}")
