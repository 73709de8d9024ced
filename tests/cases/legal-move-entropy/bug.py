"""Policy gradient with an entropy bonus on a one-move game with illegal actions."""
import argparse

import torch
import torch.nn.functional as F
from torch import nn


class Policy(nn.Module):
    def __init__(self, actions=5):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(actions, 32), nn.Tanh(), nn.Linear(32, actions))

    def forward(self, board, legal):
        logits = self.net(board).masked_fill(~legal, float("-inf"))  # cause: nan-loss
        return F.log_softmax(logits, dim=-1)


def deal(batch, hard):
    board = torch.randn(batch, 5)
    legal = torch.ones(batch, 5, dtype=torch.bool)
    if hard:  # the second stage of the curriculum blocks one move
        legal[torch.arange(batch), torch.randint(5, (batch,))] = False
    return board, legal


def entropy(log_probs):
    return -(log_probs.exp() * log_probs).sum(-1).mean()  # cause: nan-loss


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--updates", type=int, default=160)
    parser.add_argument("--easy-updates", type=int, default=120)
    parser.add_argument("--entropy-coef", type=float, default=0.02)
    args = parser.parse_args()
    torch.manual_seed(4)
    policy = Policy()
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.01)
    for update in range(args.updates):
        board, legal = deal(64, hard=update >= args.easy_updates)
        log_probs = policy(board, legal)
        with torch.no_grad():
            action = (log_probs - torch.empty_like(log_probs).exponential_().log()).argmax(-1, keepdim=True)
            reward = board.gather(1, action)
        gain = (log_probs.gather(1, action) * (reward - reward.mean())).mean()
        loss = -gain - args.entropy_coef * entropy(log_probs)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print("mean reward", reward.mean().item())
    print("result", sum(p.detach().double().abs().sum().item() for p in policy.parameters()))


if __name__ == "__main__":
    main()
