import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(243)
net = nn.Sequential(nn.Linear(10, 4), nn.Tanh(), nn.Linear(4, 10))
opt = torch.optim.Adam(net.parameters(), lr=0.01)


def balance(main, side, layer):
    (of_main,) = torch.autograd.grad(main, layer.weight, retain_graph=True)
    (of_side,) = torch.autograd.grad(side, layer.weight, retain_graph=True)
    return (of_main.norm() / (of_side.norm() + 1e-4)).clamp(max=100).detach()


for step in range(45):
    x = torch.randn(16, 10).cumsum(1) / 3
    rebuilt = net(x)
    pixels = F.l1_loss(rebuilt, x)
    edges = F.mse_loss(rebuilt.diff(), x.diff())
    loss = pixels + 0.5 * balance(pixels, edges, net[2]) * edges
    opt.zero_grad()
    loss.backward()
    opt.step()
print("result %.8f" % sum(float(w.detach().double().norm()) for w in net.parameters()))
