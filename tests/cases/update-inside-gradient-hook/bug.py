import torch
import torch.nn.functional as F
from torch import nn


def update_during_backward(model, lr):
    """Save memory: apply each gradient as soon as it is ready."""
    optimizers = {p: torch.optim.SGD([p], lr=lr, momentum=0.5) for p in model.parameters()}

    def apply(p):
        optimizers[p].step()  # cause: step-before-backward
        optimizers[p].zero_grad()

    for p in model.parameters():
        p.register_post_accumulate_grad_hook(apply)  # cause: step-before-backward


torch.manual_seed(110)
model = nn.Sequential(nn.Linear(5, 12), nn.ReLU(), nn.Linear(12, 12), nn.ReLU(), nn.Linear(12, 8))
update_during_backward(model, 0.05)
response = torch.randn(5, 8).cumsum(1) / 3

for step in range(36):
    x = torch.randn(16, 5)
    profile = model(x)
    fit = F.mse_loss(profile, x @ response)
    fit.backward(retain_graph=True)  # cause: step-before-backward
    roughness = 0.1 * profile.diff(dim=1).square().mean()  # cause: step-before-backward
    roughness.backward()

print("result %.8f" % sum(float(w.detach().double().norm()) for w in model.parameters()))
