import torch
from torch import nn

torch.manual_seed(151)
net = nn.Linear(4, 3)
opt = torch.optim.Adam(net.parameters(), lr=0.03)
for step in range(40):
    x = torch.randn(10, 4)
    raw = net(x)
    factor = torch.zeros(10, 2, 2)
    factor[:, 0, 0] = raw[:, 0].exp()
    factor[:, 1, 1] = raw[:, 1].exp()
    factor[:, 1, 0] = raw[:, 2]
    cov = factor @ factor.mT
    cov.diagonal(dim1=1, dim2=2).add_(1e-2)
    noise = torch.randn(10, 2) * (1 + x[:, :2].abs())
    loss = -torch.distributions.MultivariateNormal(torch.zeros(2), cov).log_prob(noise).mean()
    loss /= 2
    opt.zero_grad()
    loss.backward()
    opt.step()
print("result", f"{sum(w.detach().double().abs().sum().item() for w in net.parameters()):.8f}")
