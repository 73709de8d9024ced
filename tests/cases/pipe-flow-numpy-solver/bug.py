import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

CELLS = 10
# Upwind advection and diffusion on a line of cells.
OPERATOR = 2.5 * np.eye(CELLS) - 1.6 * np.eye(CELLS, k=-1) - 0.4 * np.eye(CELLS, k=1)


class SteadyState(torch.autograd.Function):
    @staticmethod
    def forward(ctx, sources):
        solution = np.linalg.solve(OPERATOR, sources.detach().numpy().T).T
        return torch.tensor(solution, dtype=sources.dtype)

    @staticmethod
    def backward(ctx, grad):  # cause: wrong-backward
        adjoint = np.linalg.solve(OPERATOR, grad.numpy().T).T  # cause: wrong-backward
        return torch.tensor(adjoint, dtype=grad.dtype)  # cause: wrong-backward


torch.manual_seed(17)
valves = torch.rand(200, 4)
measured = SteadyState.apply(torch.tanh(valves @ torch.randn(4, CELLS))) + 0.01 * torch.randn(200, CELLS)
source_net = nn.Sequential(nn.Linear(4, 24), nn.ELU(), nn.Linear(24, CELLS))
optimizer = torch.optim.Adam(source_net.parameters(), lr=0.01)
for epoch in range(5):
    for pick in torch.randperm(200).split(25):
        concentration = SteadyState.apply(source_net(valves[pick]))  # cause: wrong-backward
        loss = F.mse_loss(concentration, measured[pick])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in source_net.parameters()))
