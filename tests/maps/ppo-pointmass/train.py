from dataclasses import dataclass

import torch
import torch.nn as nn
from torch.distributions import Normal

from env import PointMass


@dataclass
class Args:
    seed: int = 1
    iterations: int = 4
    num_envs: int = 8
    horizon: int = 16
    epochs: int = 3
    minibatch: int = 64
    gamma: float = 0.95
    clip: float = 0.2
    vf_coef: float = 0.5
    ent_coef: float = 0.01


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor_mean = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))
        self.actor_logstd = nn.Parameter(torch.zeros(2))
        self.critic = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 1))

    def policy(self, obs):
        return Normal(self.actor_mean(obs), self.actor_logstd.exp())

    def value(self, obs):
        return self.critic(obs).squeeze(-1)


@torch.no_grad()
def collect(agent, env, args):
    obs, rows, rewards = torch.from_numpy(env.reset()), [], []
    for _ in range(args.horizon):
        pi = agent.policy(obs)
        action = pi.sample()
        rows.append((obs, action, pi.log_prob(action).sum(-1), agent.value(obs)))
        nxt, reward = env.step(action.numpy())
        rewards.append(torch.from_numpy(reward))
        obs = torch.from_numpy(nxt)
    running, returns = agent.value(obs), []
    for reward in reversed(rewards):
        running = reward + args.gamma * running
        returns.insert(0, running)
    return [torch.cat(col) for col in zip(*rows)] + [torch.cat(returns)]


def main(args):
    torch.manual_seed(args.seed)
    env, agent = PointMass(args.num_envs, args.seed), Agent()
    optimizer = torch.optim.Adam(
        [
            {"params": agent.actor_mean.parameters(), "lr": 3e-4},
            {"params": agent.critic.parameters(), "lr": 1e-3},
        ],
        eps=1e-5,
    )
    for iteration in range(args.iterations):
        obs, actions, old_logp, values, returns = collect(agent, env, args)
        adv = returns - values
        adv = (adv - adv.mean()) / (adv.std() + 1e-8)
        for _ in range(args.epochs):
            for mb in torch.randperm(len(obs)).split(args.minibatch):
                pi = agent.policy(obs[mb])
                ratio = (pi.log_prob(actions[mb]).sum(-1) - old_logp[mb]).exp()
                pg_loss = -torch.min(adv[mb] * ratio, adv[mb] * ratio.clamp(1 - args.clip, 1 + args.clip)).mean()
                v_loss = (values[mb] - returns[mb]).pow(2).mean()
                entropy = pi.entropy().sum(-1).mean()
                loss = pg_loss - args.ent_coef * entropy + v_loss * args.vf_coef
                agent.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
                optimizer.step()
        print(f"iter={iteration} return={returns.mean():.2f} v_loss={v_loss.item():.2f}")


if __name__ == "__main__":
    main(Args())
