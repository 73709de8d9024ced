import torch
import torch.nn.functional as F
from torch import nn


class Potential(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(2, 24), nn.SiLU(), nn.Linear(24, 1))

    def forward(self, position):
        position = position.clone().requires_grad_(True)
        energy = self.mlp(position)[:, 0]
        slope = torch.autograd.grad(energy, position, torch.ones_like(energy), retain_graph=True)[0]  # cause: severed-graph
        return energy, -slope


torch.manual_seed(230)
model = Potential()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(50):
    position = torch.randn(32, 2)
    energy, force = model(position)
    force_error = F.mse_loss(force, -position)  # cause: severed-graph
    loss = F.mse_loss(energy, 0.5 * position.square().sum(1)) + 5 * force_error  # cause: severed-graph
    opt.zero_grad()
    loss.backward()
    opt.step()
print("result", f"{sum(w.detach().double().abs().sum().item() for w in model.parameters()):.8f}")
