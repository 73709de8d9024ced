"""Traffic forecasting with a road graph and a second, learnt graph."""
import argparse

import torch
import torch.nn.functional as F
from torch import nn


def row_normalise(adjacency):
    return adjacency / adjacency.sum(-1, keepdim=True)


class DiffusionLayer(nn.Module):
    def __init__(self, c_in, c_out, n_supports):
        super().__init__()
        self.mix = nn.Linear(c_in * (n_supports + 1), c_out)

    def forward(self, x, supports):
        hops = [x] + [torch.einsum("nm,bmc->bnc", s, x) for s in supports]
        return self.mix(torch.cat(hops, -1))


class Forecaster(nn.Module):
    def __init__(self, roads, history, hidden, rank):
        super().__init__()
        self.source = nn.Parameter(torch.randn(len(roads), rank))
        self.sink = nn.Parameter(torch.randn(len(roads), rank))
        self.supports = [row_normalise(roads)]
        self.supports.append(self.adaptive_graph())  # cause: stale-precompute
        self.first = DiffusionLayer(history, hidden, 2)
        self.second = DiffusionLayer(hidden, 1, 2)

    def adaptive_graph(self):
        return F.softmax(F.relu(self.source @ self.sink.t()), dim=1)  # cause: stale-precompute

    def forward(self, x):
        supports = self.supports
        return self.second(torch.tanh(self.first(x, supports)), supports).squeeze(-1)


def main(args):
    torch.manual_seed(args.seed)
    roads = (torch.rand(args.sensors, args.sensors) < 0.2).float() + torch.eye(args.sensors)
    flow = row_normalise(torch.rand(args.sensors, args.sensors) ** 6)
    speeds = torch.randn(192, args.sensors, 6)
    future = speeds[..., -1] @ flow.t() + 0.3 * speeds.mean(-1)

    model = Forecaster(roads, 6, 16, 4)
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
    for epoch in range(args.epochs):
        for index in torch.randperm(len(speeds)).split(24):
            optimizer.zero_grad()
            loss = F.smooth_l1_loss(model(speeds[index]), future[index])
            loss.backward()
            optimizer.step()
        scheduler.step()
        with torch.no_grad():
            print(f"epoch {epoch} mae {(model(speeds) - future).abs().mean():.4f}")
    print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--sensors", type=int, default=14)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--lr", type=float, default=1e-2)
    parser.add_argument("--seed", type=int, default=5)
    main(parser.parse_args())
