"""Identify velocity and diffusivity from sparse measurements."""
import itertools

import torch
import torch.nn as nn

from physics import AdvectionDiffusion, exact


class Field(nn.Module):
    def __init__(self, width=24):
        super().__init__()
        self.register_buffer("B", torch.randn(2, 6))
        self.net = nn.Sequential(nn.Linear(12, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1))

    def forward(self, x, t):
        phase = torch.cat([x, t], 1) @ self.B
        return self.net(torch.cat([phase.sin(), phase.cos()], 1))


class InverseProblem:
    def __init__(self):
        self.field, self.pde = Field(), AdvectionDiffusion()
        self.x_obs, self.t_obs = 2 * torch.rand(60, 1) - 1, torch.rand(60, 1)
        self.u_obs = exact(self.x_obs, self.t_obs)
        self.history = []

    def objective(self):
        x, t = 2 * torch.rand(96, 1) - 1, torch.rand(96, 1)
        edge = torch.ones_like(t)
        self.loss_data = torch.mean((self.field(self.x_obs, self.t_obs) - self.u_obs) ** 2)
        self.loss_pde = torch.mean(self.pde(self.field, x, t) ** 2)
        self.loss_bc = torch.mean((self.field(edge, t) - self.field(-edge, t)) ** 2)
        return 10 * self.loss_data + self.loss_pde + self.loss_bc

    def solve(self, n):
        adam = torch.optim.Adam(itertools.chain(self.field.parameters(), self.pde.parameters()), lr=5e-3)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(adam, patience=10)
        for _ in range(n):
            adam.zero_grad()
            loss = self.objective()
            loss.backward()
            adam.step()
            self.history.append(loss.item())
            plateau.step(self.history[-1])


if __name__ == "__main__":
    torch.manual_seed(1234)
    torch.set_default_dtype(torch.float64)
    problem = InverseProblem()
    problem.solve(50)
    print("loss %.4f velocity %.3f nu %.3f" % (problem.history[-1], problem.pde.velocity.item(), problem.pde.log_nu.exp().item()))
