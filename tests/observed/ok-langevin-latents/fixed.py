"""Alternating backpropagation with persistent Langevin chains for the latents."""

import torch
from torch import nn

torch.manual_seed(21)

def mlp(n_in, width, n_out):
    return nn.Sequential(nn.Linear(n_in, width), nn.GELU(), nn.Linear(width, n_out))

def energy(z, x):
    return (generator(z) - x).square().sum() + 0.5 * z.square().sum()

def infer(z, x, steps=4, size=0.15):
    for _ in range(steps):
        z = z.detach().requires_grad_(True)
        (force,) = torch.autograd.grad(energy(z, x), z)
        z = z - 0.5 * size**2 * force + size * torch.randn_like(z)
    return z.detach()

generator = mlp(2, 16, 6)
data, chains = torch.randn(96, 2) @ torch.randn(2, 6), torch.randn(96, 2)
opt = torch.optim.Adam(generator.parameters(), 1e-2)
for epoch in range(20):
    for rows in torch.randperm(96).split(32):
        chains[rows] = infer(chains[rows], data[rows])
        loss = energy(chains[rows], data[rows]) / len(rows)
        opt.zero_grad()
        loss.backward()
        opt.step()

print("result", sum(p.detach().abs().sum().item() for p in generator.parameters()))
