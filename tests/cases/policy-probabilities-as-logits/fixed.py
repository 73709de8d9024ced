import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.distributions import Categorical

torch.manual_seed(0)


def classification_data(n, dim=12, classes=4):
    centres = torch.randn(classes, dim, generator=torch.Generator().manual_seed(7))
    labels = torch.randint(classes, (n,))
    return centres[labels] + 1.2 * torch.randn(n, dim), labels


def mlp(n_in, n_out, hidden=32):
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, n_out))


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor = nn.Sequential(nn.Linear(12, 32), nn.Tanh(), nn.Linear(32, 4), nn.Softmax(dim=-1))
        self.critic = mlp(12, 1)

    def act(self, obs):
        policy = Categorical(probs=self.actor(obs))
        action = policy.sample()
        return action, policy.log_prob(action), policy.entropy(), self.critic(obs).squeeze(-1)


agent = Agent()
opt = torch.optim.Adam(agent.parameters(), 5e-3)
returns = []
for update in range(120):
    obs, best = classification_data(48)
    action, logp, entropy, value = agent.act(obs)
    reward = (action == best).float()
    loss = -(logp * (reward - value.detach())).mean() + 0.5 * F.mse_loss(value, reward) - 0.01 * entropy.mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    returns.append(reward.mean().item())
print("reward", np.mean(returns[-20:]))
print("result", sum(p.detach().double().abs().sum().item() for p in agent.parameters()))
