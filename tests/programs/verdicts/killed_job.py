"""It has an untrained and a starved layer, and ends in the way that its argument names."""

import os
import signal
import sys
import time

import torch
from torch import nn

how = sys.argv[1]
torch.manual_seed(0)
net, spare, idle = nn.Linear(4, 1), nn.Linear(4, 4), nn.Linear(2, 2)
opt = torch.optim.SGD([*net.parameters(), *idle.parameters()], lr=0.05)
if how == "handler":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
if how == "handler0":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
for step in range(200):
    loss = net(spare(torch.randn(8, 4))).pow(2).mean()
    opt.zero_grad()
    spare.zero_grad()
    loss.backward()
    opt.step()
    if how == "pipe":
        print(step, flush=True)
        time.sleep(0.002)
if how in ("term", "handler", "handler0"):
    os.kill(os.getpid(), signal.SIGTERM)
if how == "usr1":
    os.kill(os.getpid(), signal.SIGUSR1)
if how == "hup":
    os.kill(os.getpid(), signal.SIGHUP)
if how == "int":
    os.kill(os.getpid(), signal.SIGINT)
if how == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
if how == "exit":
    os._exit(0)
if how == "raise":
    open("nope/x.pt", "w")
if how == "exit1":
    sys.exit(1)
time.sleep(0.2)
