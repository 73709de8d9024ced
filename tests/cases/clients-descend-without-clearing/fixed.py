import copy
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from torch import nn


def local_round(start, x, y):
    net = copy.deepcopy(start)
    for xb, yb in zip(x.split(8), y.split(8)):
        net.zero_grad()
        F.cross_entropy(net(xb), yb).backward()
        with torch.no_grad():
            for p in net.parameters():
                p.sub_(p.grad, alpha=0.05)
    return net


torch.manual_seed(227)
shared = nn.Sequential(nn.Linear(5, 10), nn.ReLU(), nn.Linear(10, 2))
clinics = [(x, (x[:, 0] + x[:, 2] > 0).long()) for x in torch.randn(2, 96, 5)]
with ThreadPoolExecutor(max_workers=1) as pool:
    for _ in range(3):
        states = [net.state_dict() for net in pool.map(lambda data: local_round(shared, *data), clinics)]
        shared.load_state_dict({k: torch.stack([s[k] for s in states]).mean(0) for k in states[0]})
print("result", round(sum(w.detach().double().square().sum().item() for w in shared.parameters()), 8))
