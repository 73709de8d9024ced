import math

import torch


def d(y, x):
    return torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)[0]


def exact(x, t, velocity=0.6, nu=0.05):
    return torch.exp(-nu * math.pi**2 * t) * torch.sin(math.pi * (x - velocity * t))


class AdvectionDiffusion(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.velocity = torch.nn.Parameter(torch.tensor(0.1))
        self.log_nu = torch.nn.Parameter(torch.tensor(-1.5))

    def forward(self, field, x, t):
        x, t = x.clone().requires_grad_(), t.clone().requires_grad_()
        u = field(x, t)
        u_x = d(u, x)
        nu = math.exp(self.log_nu)
        return d(u, t) + self.velocity * u_x - nu * d(u_x, x)
