from dataclasses import dataclass

import torch
from torch import nn


@dataclass
class StepReport:
    reconstruction: torch.Tensor
    divergence: torch.Tensor


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(12, 20), nn.SiLU(), nn.Linear(20, 6))
        self.decoder = nn.Sequential(nn.Linear(3, 20), nn.SiLU(), nn.Linear(20, 12))

    def losses(self, x):
        mean, log_var = self.encoder(x).chunk(2, 1)
        z = mean + torch.randn_like(mean) * (0.5 * log_var).exp()
        divergence = 0.5 * (mean**2 + log_var.exp() - 1 - log_var).sum(1).mean()
        return (self.decoder(z) - x).pow(2).sum(1).mean(), divergence


def train_step(model, optimizer, x):
    reconstruction, divergence = model.losses(x)
    optimizer.zero_grad()
    (reconstruction + 0.5 * divergence).backward()
    optimizer.step()
    return StepReport(reconstruction.detach(), divergence.detach())


torch.manual_seed(320)
basis = torch.randn(3, 12)
model = VAE()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
history = []
for step in range(80):
    history.append(train_step(model, optimizer, torch.randn(16, 3) @ basis))
print(f"mean KL {sum(r.divergence.item() for r in history) / len(history):.3f}")
checksum = sum(p.detach().double().abs().sum().item() for p in model.parameters())
print(f"result {checksum:.8f}")
