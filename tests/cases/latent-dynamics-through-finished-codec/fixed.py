import torch
import torch.nn.functional as F
from torch import nn


def frames(n):
    angle = 6.28 * torch.rand(n, 1)
    grid = torch.linspace(0, 6.28, 12)
    return torch.cos(grid - angle), torch.cos(grid - angle - 0.4)


def descend(opt, loss):
    opt.zero_grad()
    loss.backward()
    opt.step()


torch.manual_seed(126)
squeeze = nn.Sequential(nn.Linear(12, 16), nn.Tanh(), nn.Linear(16, 3))
expand = nn.Linear(3, 12)
codec_opt = torch.optim.Adam([*squeeze.parameters(), *expand.parameters()], lr=0.02)
for _ in range(30):
    now, _ = frames(32)
    descend(codec_opt, F.mse_loss(expand(squeeze(now)), now))

# The codec is finished; only the dynamics learn from here on.
squeeze.eval()
dynamics = nn.Linear(3, 3)
dynamics_opt = torch.optim.Adam(dynamics.parameters(), lr=0.03)
for _ in range(45):
    with torch.no_grad():
        code, next_code = squeeze(torch.stack(frames(32)))
    descend(dynamics_opt, F.mse_loss(dynamics(code), next_code))

print("result %.8f" % sum(float(w.detach().double().norm()) for w in nn.ModuleList([squeeze, expand, dynamics]).parameters()))
