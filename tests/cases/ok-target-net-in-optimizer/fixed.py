import copy

import torch
from torch import nn

torch.manual_seed(0)
class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.q = nn.Linear(4, 2)
        self.lagged = copy.deepcopy(self.q)


agent = Agent()
optimizer = torch.optim.Adam(agent.parameters(), 0.01)
for step in range(60):
    state, following, reward = torch.randn(16, 4), torch.randn(16, 4), torch.randn(16)
    with torch.no_grad():
        wanted = reward + 0.9 * agent.lagged(following).max(1).values
    loss = (agent.q(state)[:, 0] - wanted).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0:
        agent.lagged.load_state_dict(agent.q.state_dict())

print(f"result {sum(p.detach().double().abs().sum().item() for p in agent.parameters()):.8f}")
