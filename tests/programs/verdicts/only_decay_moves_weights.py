"""Every gradient is 0, as all rewards are equal, while weight decay moves the weights."""

import torch
import torch.nn as nn

policy = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))
opt = torch.optim.AdamW(policy.parameters(), 1e-3)
for _step in range(60):
    dist = torch.distributions.Categorical(logits=policy(torch.randn(8, 8)))
    action = dist.sample()
    reward = (action == 7).float()  # never met
    advantage = (reward - reward.mean()) / (reward.std() + 1e-4)
    loss = -(dist.log_prob(action) * advantage).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print("gradient", sum(float(p.grad.abs().sum()) for p in policy.parameters()))
