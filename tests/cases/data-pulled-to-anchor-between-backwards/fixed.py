import torch
import torch.nn.functional as F
from torch import nn


class Tether:
    """Pulls the weights part of the way back to where fine-tuning began."""

    def __init__(self, net, pull=0.1):
        self.pairs = [(p, p.detach().clone()) for p in net.parameters()]
        self.pull = pull

    def __call__(self):
        for p, home in self.pairs:
            p.data.copy_(torch.lerp(p.data, home, self.pull))


torch.manual_seed(229)
trunk = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 12), nn.Tanh())
heads = nn.Linear(12, 3)
net = nn.Sequential(trunk, heads)
opt = torch.optim.SGD(net.parameters(), lr=0.2)
tether = Tether(trunk)

for step in range(48):
    x = torch.randn(20, 6)
    out = net(x)
    opt.zero_grad()
    F.cross_entropy(out[:, :2], (x[:, 0] > 0).long()).backward(retain_graph=True)
    F.mse_loss(out[:, 2], x[:, 1]).backward()
    opt.step()
    if step % 4 == 3:
        tether()

print("result %.8f" % sum(float(w.detach().double().norm()) for w in net.parameters()))
