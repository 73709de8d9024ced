"""PPO on a one-step continuous control task."""
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Normal

torch.manual_seed(1)


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.mu = nn.Sequential(nn.Linear(5, 32), nn.Tanh(), nn.Linear(32, 2))
        self.log_std = nn.Parameter(torch.full((2,), -0.5))
        self.critic = nn.Sequential(nn.Linear(5, 32), nn.Tanh(), nn.Linear(32, 1))

    def dist(self, obs):
        return Normal(self.mu(obs), self.log_std.exp())


goal = torch.randn(5, 2) * 0.4
agent = Agent()
opt = torch.optim.Adam(agent.parameters(), lr=4e-3)


@torch.no_grad()
def rollout(n):
    obs = torch.randn(n, 5)
    pi = agent.dist(obs)
    act = pi.sample()
    ret = -(act - obs @ goal).square().sum(-1, keepdim=True)
    adv = ret - agent.critic(obs)  # cause: broadcast-loss
    return obs, act, pi.log_prob(act).sum(-1), ret, (adv - adv.mean()) / (adv.std() + 1e-8)  # cause: broadcast-loss


for iteration in range(8):
    obs, act, old_logp, ret, adv = rollout(192)
    for _ in range(2):
        for idx in torch.randperm(192).split(48):
            logp = agent.dist(obs[idx]).log_prob(act[idx]).sum(-1)  # cause: broadcast-loss
            ratio = (logp - old_logp[idx]).exp()
            plain = ratio * adv[idx]  # cause: broadcast-loss
            clipped = ratio.clamp(0.8, 1.2) * adv[idx]  # cause: broadcast-loss
            value_loss = F.mse_loss(agent.critic(obs[idx]), ret[idx])
            loss = -torch.min(plain, clipped).mean() + 0.5 * value_loss
            opt.zero_grad()
            loss.backward()
            opt.step()
    print(f"iteration {iteration} return {ret.mean().item():.3f}")
print("result", sum(p.detach().abs().sum().item() for p in agent.parameters()))
