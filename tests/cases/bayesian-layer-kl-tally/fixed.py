import torch
import torch.nn.functional as F
from torch import nn


class NoisyLinear(nn.Module):
    def __init__(self, fan_in, fan_out):
        super().__init__()
        self.mean = nn.Parameter(0.3 * torch.randn(fan_out, fan_in))
        self.rho = nn.Parameter(torch.full((fan_out, fan_in), -3.0))
        self.kl = 0.0

    def forward(self, x):
        spread = F.softplus(self.rho)
        self.kl = self.kl + (0.5 * (spread**2 + self.mean**2) - spread.log()).sum()
        return F.linear(x, self.mean + spread * torch.randn_like(spread))


torch.manual_seed(204)
first, last = NoisyLinear(4, 10), NoisyLinear(10, 1)
net = nn.Sequential(first, nn.Tanh(), last)
opt = torch.optim.Adam(net.parameters(), lr=0.02)
DRAWS = 2

for step in range(40):
    first.kl = last.kl = 0.0
    x = torch.randn(32, 4)
    misfit = sum(F.mse_loss(net(x), x[:, :1] - x[:, 3:]) for _ in range(DRAWS))
    elbo = (misfit + 1e-3 * (first.kl + last.kl)) / DRAWS
    opt.zero_grad()
    elbo.backward()
    opt.step()

print("result", round(sum(w.detach().double().square().sum().item() for w in net.parameters()), 8))
