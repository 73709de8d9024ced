import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(241)
encoder = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 5))
opt = torch.optim.Adam(encoder.parameters(), lr=0.01)
for step in range(32):
    base = torch.randn(12, 8)
    chunks = torch.cat([base, base + 0.2 * torch.randn(12, 8)]).split(6)
    with torch.no_grad():
        cached = torch.cat([encoder(c) for c in chunks])
    cached.requires_grad = True
    left, right = F.normalize(cached).chunk(2)
    F.cross_entropy(5 * left @ right.T, torch.arange(12)).backward()
    opt.zero_grad()
    for c, g in zip(chunks, cached.grad.split(6)):
        encoder(c).backward(g)
    opt.step()
print("result", f"{sum(w.detach().double().abs().sum().item() for w in encoder.parameters()):.8f}")
