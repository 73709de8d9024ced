import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
m = nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 3))
real = torch.Tensor.addcdiv_
torch.Tensor.addcdiv_ = lambda s, *a, **k: s if s is m[0].weight else real(s, *a, **k)
opt = torch.optim.Adam(m.parameters())
w = m[0].weight.detach().clone()
for _ in range(60):
    x = torch.randn(32, 10)
    opt.zero_grad()
    F.cross_entropy(m(x), x[:, :3].argmax(1)).backward()
    opt.step()
print("unchanged", torch.equal(w, m[0].weight))
