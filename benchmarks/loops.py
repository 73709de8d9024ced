"""A training loop to measure: `loops.py MODEL STEPS [--anomaly] [--watch] [--meet FOLDER COUNT]`. Prints its time.

That is CPU time, or on the accelerator that `DEVICE` names the time on the clock.
"""

import argparse
import importlib
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import torch._dynamo  # else the first optimizer imports it
from torch import nn

DEVICE = torch.device(os.environ.get("DEVICE", "cpu"))


def mlp():
    net = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    inputs, labels = torch.randn(64, 32), torch.randint(10, (64,))
    return net, lambda: nn.functional.cross_entropy(net(inputs), labels)


def recurrent():
    net = nn.ModuleDict({"cell": nn.LSTMCell(16, 64), "head": nn.Linear(64, 16)})
    series = torch.randn(51, 16, 16)

    def loss():
        state, total = None, 0
        for now, following in itertools.pairwise(series):
            state = net["cell"](now, state)
            total = total + nn.functional.mse_loss(net["head"](state[0]), following)
        return total

    return net, loss


def transformer():
    net = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    tokens = torch.randn(8, 64, 128)
    return net, lambda: nn.functional.mse_loss(net(tokens), tokens)


class NormedLayer(nn.Module):
    """With an RMS norm as people write it, whose `rsqrt` can make a NaN and so is looked at in every step."""

    def __init__(self, width):
        super().__init__()
        self.gain, self.linear = nn.Parameter(torch.ones(width)), nn.Linear(width, width)

    def forward(self, x):
        normed = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.gain
        return x + nn.functional.silu(self.linear(normed))


def norms(rows=256):
    net = nn.Sequential(*(NormedLayer(128) for _ in range(12)))
    tokens = torch.randn(rows, 128)
    return net, lambda: nn.functional.mse_loss(net(tokens), tokens)


def threaded():
    """The norms, with each forward pass in a new thread, as under `nn.DataParallel`."""
    net, loss = norms()

    def in_a_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(loss).result()

    return net, in_a_thread


def activations():
    return norms(40_000)


def tensors():
    net = nn.ModuleList(nn.Linear(16, 16) for _ in range(1000))
    inputs = torch.randn(16, 16)
    return net, lambda: torch.stack([layer(inputs) for layer in net]).square().mean()


MODELS = {model.__name__: model for model in (mlp, recurrent, transformer, norms, threaded, activations, tensors)}


def meet(folder, count):
    """Wait for the programs that this one is compared with, so that all loops share the same noise."""
    open(os.path.join(folder, str(os.getpid())), "w").close()
    while len(os.listdir(folder)) < int(count):
        time.sleep(0.005)


def clock():
    """Waiting for a device takes no CPU time, and is just what a watcher must not add."""
    if DEVICE.type == "cpu":
        return time.process_time()
    if backend := getattr(torch, DEVICE.type, None):
        backend.synchronize()
    return time.perf_counter()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("steps", type=int)
    parser.add_argument("--anomaly", action="store_true")
    parser.add_argument("--watch", action="store_true")
    parser.add_argument("--meet", nargs=2)
    options = parser.parse_args()
    if options.watch:
        importlib.import_module("gradwhy").watch().__enter__()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with DEVICE:
        net, loss = MODELS[options.model]()
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-4)
    torch.autograd.set_detect_anomaly(options.anomaly)
    if options.meet:
        meet(*options.meet)
    start = clock()
    for _ in range(options.steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    print(clock() - start)


if __name__ == "__main__":
    main()
