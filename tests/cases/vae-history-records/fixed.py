"""A beta-VAE on binary patterns; the curves are kept for a summary at the end."""
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn


@dataclass
class Record:
    step: int
    loss: float
    reconstruction: float
    kl: float


class VAE(nn.Module):
    def __init__(self, n_in=24, hidden=32, latent=4):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(n_in, hidden), nn.ELU(), nn.Linear(hidden, 2 * latent))
        self.decoder = nn.Sequential(nn.Linear(latent, hidden), nn.ELU(), nn.Linear(hidden, n_in))

    def forward(self, x):
        mean, log_var = self.encoder(x).chunk(2, -1)
        z = mean + torch.randn_like(mean) * (0.5 * log_var).exp()
        return self.decoder(z), mean, log_var


class Experiment:
    def __init__(self, beta=0.5, anneal_steps=60):
        self.model = VAE()
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=4e-3)
        self.beta, self.anneal_steps = beta, anneal_steps
        self.history = []

    def step(self, step, x):
        logits, mean, log_var = self.model(x)
        reconstruction = F.binary_cross_entropy_with_logits(logits, x, reduction="sum") / len(x)
        kl = 0.5 * (mean.square() + log_var.exp() - 1 - log_var).sum(-1).mean()
        loss = reconstruction + self.beta * min(1.0, (step + 1) / self.anneal_steps) * kl
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.history.append(Record(step, loss.item(), reconstruction.item(), kl.item()))

    def summary(self, last=20):
        recent = self.history[-last:]
        names = ("loss", "reconstruction", "kl")
        return " ".join(f"{name} {sum(getattr(r, name) for r in recent) / len(recent):.3f}" for name in names)


def main():
    torch.manual_seed(6)
    templates = (torch.rand(6, 24) < 0.5).float() * 0.9 + 0.05
    experiment = Experiment()
    for step in range(240):
        experiment.step(step, torch.bernoulli(templates[torch.randint(6, (32,))]))
    print(experiment.summary())
    print(f"result {sum(p.detach().double().abs().sum().item() for p in experiment.model.parameters()):.8f}")


if __name__ == "__main__":
    main()
