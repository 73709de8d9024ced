import torch
import torch.nn.functional as F
from torch import nn


def track(gain_net, readings):
    """Yield the filtered position after each reading."""
    estimate = torch.zeros(readings.shape[1], 2)
    for reading in readings:
        surprise = reading - estimate
        estimate = estimate + torch.sigmoid(gain_net(surprise)) * surprise
        yield estimate
        estimate = estimate.detach()


torch.manual_seed(101)
path = torch.randn(50, 8, 2).mul(0.2).cumsum(0)
noisy = path + 0.3 * torch.randn_like(path)
gain_net = nn.Sequential(nn.Linear(2, 12), nn.Tanh(), nn.Linear(12, 2))
opt = torch.optim.RMSprop(gain_net.parameters(), lr=3e-3)

for where, truth in zip(track(gain_net, noisy), path):
    error = F.smooth_l1_loss(where, truth)
    opt.zero_grad()
    error.backward()
    opt.step()

print("result", round(sum(w.detach().double().square().sum().item() for w in gain_net.parameters()), 8))
