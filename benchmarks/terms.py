"""A loss of five terms that all reach the whole model, for `gradwhy map`: `terms.py MODEL STEPS`."""

import sys

import torch
from torch import nn


def transformer():
    layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    net, tokens = nn.TransformerEncoder(layer, 6), torch.randn(32, 128, 256)
    return net, lambda: net(tokens)


def wide():
    net, rows = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(6))), torch.randn(8, 4096)
    return net, lambda: net(rows)


def deep():
    net = nn.Sequential(*(layer for _ in range(250) for layer in (nn.Linear(32, 32), nn.LayerNorm(32))))
    rows = torch.randn(16, 32)
    return net, lambda: net(rows)


def recurrent():
    cell, series = nn.GRUCell(16, 64), torch.randn(500, 16, 16)

    def forward():
        states = [None]
        for now in series:
            states.append(cell(now, states[-1]))
        return torch.stack(states[1:])

    return cell, forward


def waiting():
    """A layer is never called, so the map waits to see whether it will be."""
    cell, forward = recurrent()
    cell.spare = nn.Linear(4, 4)
    return cell, forward


def main(model, steps):
    torch.manual_seed(0)
    net, forward = globals()[model]()
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-4)
    for _ in range(int(steps)):
        out = forward()
        fit, size, spread = (out - 1).pow(2).mean(), out.abs().mean(), out.std()
        peak, smooth = out.logsumexp(-1).mean(), out.diff().pow(2).mean()
        optimizer.zero_grad()
        (fit + 0.1 * size + spread + 0.01 * peak + smooth).backward()
        optimizer.step()


if __name__ == "__main__":
    main(*sys.argv[1:])
