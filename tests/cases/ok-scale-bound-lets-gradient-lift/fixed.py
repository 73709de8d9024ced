import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class LowerBound(torch.autograd.Function):
    """max(x, bound); below the bound, a gradient that would raise x still passes."""

    @staticmethod
    def forward(ctx, x, bound):
        ctx.save_for_backward(x)
        ctx.bound = bound
        return x.clamp(min=bound)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * ((x >= ctx.bound) | (grad < 0)), None


torch.manual_seed(77)
context = torch.randn(256, 5)
latent = context[:, :2] + (0.1 + 0.5 * context[:, 2:4].abs()) * torch.randn(256, 2)
prior = nn.Sequential(nn.Linear(5, 24), nn.ReLU(), nn.Linear(24, 4))
optimizer = torch.optim.Adam(prior.parameters(), lr=5e-3)
for epoch in range(3):
    for c, y in DataLoader(TensorDataset(context, latent), batch_size=16, shuffle=True):
        mean, scale = prior(c).chunk(2, 1)
        rate = -torch.distributions.Normal(mean, LowerBound.apply(scale, 0.11)).log_prob(y).mean()
        optimizer.zero_grad()
        rate.backward()
        nn.utils.clip_grad_norm_(prior.parameters(), 1.0)
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in prior.parameters()))
