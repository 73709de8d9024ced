import copy

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


def mlp(n_in, n_out, hidden=32):
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, n_out))


def hard_update(target, source):
    for t, s in zip(target.parameters(), source.parameters()):
        t.data.copy_(s.data)


online = mlp(6, 3)
target = copy.deepcopy(online).requires_grad_(False)
opt = torch.optim.RMSprop(online.parameters(), 1e-3)
for frame in range(1, 451):
    state, action = torch.randn(32, 6), torch.randint(3, (32, 1))
    reward, following = state.gather(1, action), 0.7 * state.roll(1, 1)
    with torch.no_grad():
        backup = reward + 0.9 * target(following).gather(1, online(following).argmax(1, keepdim=True))
    loss = F.smooth_l1_loss(online(state).gather(1, action), backup)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if frame % 200 == 0:
        hard_update(target, online)
print("result", sum(p.detach().double().abs().sum().item() for p in online.parameters()))
