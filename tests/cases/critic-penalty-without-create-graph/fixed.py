import torch
from torch import nn


def lipschitz_penalty(critic, left, right):
    between = torch.lerp(left, right, torch.rand(len(left), 1)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    return (slope.norm(dim=1) - 1).square().mean()


torch.manual_seed(130)
critic = nn.Sequential(nn.Linear(3, 20), nn.Tanh(), nn.Linear(20, 1, bias=False))
opt = torch.optim.Adam(critic.parameters(), lr=0.01)
for step in range(50):
    before, after = torch.randn(32, 3), 1.0 + 0.5 * torch.randn(32, 3)
    distance = critic(after).mean() - critic(before).mean()
    loss = 10 * lipschitz_penalty(critic, before, after) - distance
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"estimated drift {distance.item():.3f}")
print("result", f"{sum(w.detach().double().abs().sum().item() for w in critic.parameters()):.8f}")
