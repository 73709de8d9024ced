"""A pump controller trained through a differentiable model of two coupled tanks."""
from dataclasses import dataclass, replace

import torch
from torch import nn


@dataclass(frozen=True)
class PlantState:
    upper: torch.Tensor
    lower: torch.Tensor
    time: int = 0


def advance(state, pump, dt=0.2):
    between = 0.6 * torch.tanh(state.upper - state.lower)
    drain = 0.4 * torch.tanh(state.lower)
    return replace(
        state,
        upper=state.upper + dt * (pump - between),
        lower=state.lower + dt * (between - drain),
        time=state.time + 1,
    )


class Controller(nn.Module):
    def __init__(self, hidden=16):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, hidden), nn.Tanh(), nn.Linear(hidden, 1), nn.Sigmoid())

    def forward(self, state, setpoint):
        return self.net(torch.stack([state.upper, state.lower, setpoint], -1)).squeeze(-1)


class ShortHorizonTrainer:
    """The plant runs on without a reset; each update looks at the next few steps."""

    def __init__(self, n_plants=10, horizon=6):
        self.horizon = horizon
        self.controller = Controller()
        self.optimizer = torch.optim.Adam(self.controller.parameters(), lr=1e-2)
        self.state = PlantState(torch.rand(n_plants), torch.rand(n_plants))

    def rollout(self, setpoint):
        state, cost = self.state, 0.0
        for _ in range(self.horizon):
            pump = self.controller(state, setpoint)
            state = advance(state, pump)
            cost = cost + (state.lower - setpoint).square().mean() + 0.01 * pump.square().mean()
        return state, cost / self.horizon

    def update(self, setpoint):
        final, cost = self.rollout(setpoint)
        self.optimizer.zero_grad()
        cost.backward()
        self.optimizer.step()
        self.state = replace(final, upper=final.upper.detach(), lower=final.lower.detach())
        return cost.item()


if __name__ == "__main__":
    torch.manual_seed(41)
    trainer = ShortHorizonTrainer()
    for window in range(48):
        if window % 8 == 0:
            setpoint = 0.3 + torch.rand(10)
        cost = trainer.update(setpoint)
    print(f"time {trainer.state.time} cost {cost:.4f}")
    print(f"result {sum(p.detach().double().abs().sum().item() for p in trainer.controller.parameters()):.8f}")
