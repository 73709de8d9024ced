import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(228)
world = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 2))
pilot = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
world_opt = torch.optim.Adam(world.parameters(), lr=0.01)
pilot_opt = torch.optim.Adam(pilot.parameters(), lr=0.01)


def really(state, push):
    return state + 0.2 * torch.cat([state[:, 1:], push], 1)


for step in range(45):
    state, push = torch.randn(24, 2), torch.randn(24, 1)
    world_opt.zero_grad()
    pilot_opt.zero_grad()

    imagined = world(torch.cat([state, pilot(state)], 1))
    imagined.square().mean().backward(inputs=list(pilot.parameters()))
    pilot_opt.step()

    F.mse_loss(world(torch.cat([state, push], 1)), really(state, push)).backward()
    world_opt.step()

print("result", f"{sum(w.detach().double().abs().sum().item() for w in [*world.parameters(), *pilot.parameters()]):.8f}")
