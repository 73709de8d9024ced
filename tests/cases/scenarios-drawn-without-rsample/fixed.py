import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Normal


class Forecast(nn.Module):
    def __init__(self):
        super().__init__()
        self.trend = nn.Linear(4, 1)
        self.volatility = nn.Linear(4, 1)

    def forward(self, x, scenarios):
        shock = Normal(0.0, F.softplus(self.volatility(x)) + 1e-3)
        return self.trend(x) + shock.rsample((scenarios,))


def energy_score(draws, seen):
    return (draws - seen).abs().mean() - 0.5 * (draws - draws.roll(1, 0)).abs().mean()


torch.manual_seed(224)
model = Forecast()
opt = torch.optim.Adam(model.parameters(), lr=0.03)
for step in range(60):
    x = torch.randn(32, 4)
    seen = x[:, :1] + x[:, 1:2].sigmoid() * torch.randn(32, 1)
    opt.zero_grad()
    energy_score(model(x, 6), seen).backward()
    opt.step()
print("result %.8f" % sum(float(w.detach().double().norm()) for w in model.parameters()))
