import torch
import torch.nn.functional as F
from torch import nn

SCALE = 128.0
torch.manual_seed(246)
net = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 2))
masters = [p.detach().clone().requires_grad_() for p in net.parameters()]
net.bfloat16()
opt = torch.optim.Adam(masters, lr=0.01)
for step in range(45):
    x = torch.randn(16, 6)
    loss = F.mse_loss(net(x.bfloat16()).float(), x[:, :2].abs())
    net.zero_grad()
    (SCALE * loss).backward()
    for master, p in zip(masters, net.parameters()):
        master.grad = p.grad.float() / SCALE
    opt.step()
    with torch.no_grad():
        for master, p in zip(masters, net.parameters()):
            p.copy_(master)
print("result", round(sum(w.detach().double().square().sum().item() for w in masters), 8))
