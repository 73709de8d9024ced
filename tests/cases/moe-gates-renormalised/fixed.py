"""A small top-k mixture of experts with a load-balancing term."""
import argparse

import torch
import torch.nn.functional as F
from torch import nn


class Router(nn.Module):
    def __init__(self, dim, experts, top_k):
        super().__init__()
        self.score = nn.Linear(dim, experts)
        self.top_k = top_k

    def forward(self, x):
        gates = self.score(x).softmax(-1)
        importance = gates.mean(0)
        chosen = torch.zeros_like(gates).scatter_(1, gates.topk(self.top_k, -1).indices, 1.0)
        gates = gates * chosen
        gates = gates / gates.sum(-1, keepdim=True)
        balance = gates.size(1) * (importance * chosen.mean(0)).sum()
        return gates, balance


class MixtureRegressor(nn.Module):
    def __init__(self, n_in, dim, experts, top_k):
        super().__init__()
        self.stem = nn.Sequential(nn.Linear(n_in, dim), nn.ReLU(inplace=True))
        self.router = Router(dim, experts, top_k)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(dim, dim), nn.SiLU(), nn.Linear(dim, dim)) for _ in range(experts)
        )
        self.head = nn.Linear(dim, 1)

    def forward(self, x):
        h = self.stem(x)
        gates, balance = self.router(h)
        mixed = torch.zeros_like(h)
        for i, expert in enumerate(self.experts):
            mixed += gates[:, i, None] * expert(h)
        return self.head(h + mixed).squeeze(-1), balance


def parse_args():
    parser = argparse.ArgumentParser()
    parser.add_argument("--experts", type=int, default=4)
    parser.add_argument("--top-k", type=int, default=2)
    parser.add_argument("--balance", type=float, default=0.02)
    parser.add_argument("--steps", type=int, default=60)
    return parser.parse_args()


def main():
    args = parse_args()
    torch.manual_seed(4)
    model = MixtureRegressor(5, 16, args.experts, args.top_k)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for step in range(args.steps):
        x = torch.randn(48, 5)
        y = torch.where(x[:, 0] > 0, x[:, 1] * x[:, 2], x[:, 3].sin())
        prediction, balance = model(x)
        loss = F.mse_loss(prediction, y) + args.balance * balance
        optimizer.zero_grad(set_to_none=True)
        loss.backward()
        optimizer.step()
        if step % 20 == 19:
            print(f"step {step} loss {loss.item():.4f}")
    print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")


if __name__ == "__main__":
    main()
