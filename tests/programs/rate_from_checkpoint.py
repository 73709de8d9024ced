import os

import torch
import torch.nn as nn

torch.manual_seed(0)


def build():
    net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
    opt = torch.optim.AdamW(net.parameters(), 1e-2)
    return net, opt


def train(net, opt, sched, n):
    for _ in range(n):
        x = torch.randn(64, 8)
        loss = (net(x) - x[:, :1].sin()).pow(2).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        if sched:
            sched.step()


net, opt = build()
if not os.path.exists("ck.pt"):
    train(net, opt, torch.optim.lr_scheduler.LinearLR(opt, 1.0, 0.0, 50), 50)
    torch.save({"net": net.state_dict(), "opt": opt.state_dict()}, "ck.pt")
else:
    ck = torch.load("ck.pt")
    net.load_state_dict(ck["net"])
    opt.load_state_dict(ck["opt"])
    train(net, opt, None, 60)
