import torch
import torch.nn.functional as F

torch.manual_seed(105)
x = torch.linspace(-3, 3, 24)
y = torch.sin(1.7 * x) + 0.1 * torch.randn(24)
gaps = (x[:, None] - x[None]) ** 2

raw_length = torch.zeros((), requires_grad=True)
raw_noise = torch.zeros((), requires_grad=True)
opt = torch.optim.Adam([raw_length, raw_noise], lr=0.05)
length = F.softplus(raw_length)  # cause: stale-precompute

for it in range(50):
    cov = torch.exp(-0.5 * gaps / length**2) + (F.softplus(raw_noise) + 1e-3) * torch.eye(24)
    nll = -torch.distributions.MultivariateNormal(torch.zeros(24), cov).log_prob(y)
    opt.zero_grad()
    nll.backward()
    opt.step()

print("result", f"{sum(w.detach().double().abs().sum().item() for w in (raw_length, raw_noise)):.8f}")
