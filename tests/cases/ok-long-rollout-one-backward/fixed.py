import torch
from torch import nn

torch.manual_seed(146)
thrust = nn.Linear(2, 1)
opt = torch.optim.Adam(thrust.parameters(), lr=0.05)
for episode in range(30):
    state, costs = torch.randn(6, 2), []
    for t in range(30 + 2 * episode):
        push = thrust(state).tanh()
        state = state + 0.05 * torch.cat([state[:, 1:], push], 1)
        costs.append(state.square().mean())
    opt.zero_grad()
    torch.stack(costs).mean().backward()
    opt.step()
print("result %.8f" % sum(float(w.detach().double().norm()) for w in thrust.parameters()))
