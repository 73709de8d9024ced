import torch
import torch.nn.functional as F
from torch import nn


def perturb(net, x, y, radius=0.1):
    probe = x.clone().requires_grad_()
    loss = F.cross_entropy(net(probe), y)
    slope = torch.autograd.grad(loss, probe, retain_graph=True)[0]  # cause: needless-retain
    return x + radius * slope.sign()


torch.manual_seed(120)
net = nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 4))
opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.8)
for step in range(40):
    x = torch.randn(24, 12)
    y = x[:, :4].argmax(1)
    hard = perturb(net, x, y)
    opt.zero_grad()
    (F.cross_entropy(net(x), y) + F.cross_entropy(net(hard), y)).backward()
    opt.step()
print("result", round(sum(w.detach().double().square().sum().item() for w in net.parameters()), 8))
