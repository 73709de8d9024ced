import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(125)
online = nn.Sequential(nn.Linear(2, 24), nn.ReLU(), nn.Linear(24, 4))
lagged = copy.deepcopy(online).eval()  # cause: wasted-backward
opt = torch.optim.Adam(online.parameters(), lr=5e-3)
MOVES = 0.2 * torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]])

for step in range(60):
    here = torch.randn(32, 2)
    move = torch.randint(4, (32,))
    there = here + MOVES[move]
    future = lagged(there).max(1).values  # cause: wasted-backward
    wanted = -there.norm(dim=1) + 0.9 * future  # cause: wasted-backward
    loss = F.huber_loss(online(here).gather(1, move[:, None])[:, 0], wanted)  # cause: wasted-backward
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 15 == 14:
        lagged.load_state_dict(online.state_dict())

print("result", f"{sum(w.detach().double().abs().sum().item() for w in online.parameters()):.8f}")
