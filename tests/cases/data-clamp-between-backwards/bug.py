import torch
import torch.nn.functional as F
from torch import nn


def keep_monotone(net):
    for layer in net[::2]:
        layer.weight.data.clamp_(min=0)  # cause: step-before-backward|inplace-write


torch.manual_seed(129)
net = nn.Sequential(nn.Linear(3, 12), nn.Tanh(), nn.Linear(12, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.1)

for step in range(40):
    dose = torch.rand(24, 3)
    effect = net(dose)
    opt.zero_grad()
    F.mse_loss(effect, dose[:, :1].sqrt() - 0.5 * dose[:, 1:2]).backward(retain_graph=True)
    keep_monotone(net)  # cause: step-before-backward|inplace-write
    (0.3 * effect.abs().mean()).backward()  # cause: step-before-backward|inplace-write
    opt.step()

print("result", round(sum(w.detach().double().square().sum().item() for w in net.parameters()), 8))
