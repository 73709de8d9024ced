import torch
from torch import nn

torch.manual_seed(242)
energy = nn.Sequential(nn.Linear(2, 16), nn.SiLU(), nn.Linear(16, 1))
opt = torch.optim.Adam(energy.parameters(), lr=5e-3)
chains = torch.randn(24, 2)


def wander(x):
    for _ in range(4):
        x = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad(energy(x).sum(), x)
        x = x - 0.1 * slope + 0.1 * torch.randn_like(x)
    return x.detach()


for step in range(40):
    chains = wander(chains)
    seen, dreamt = energy(1 + 0.3 * torch.randn(24, 2)), energy(chains)
    loss = seen.mean() - dreamt.mean() + 0.1 * (seen**2 + dreamt**2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print("result", round(sum(w.detach().double().square().sum().item() for w in energy.parameters()), 8))
