import queue
import threading

import torch
import torch.nn.functional as F
from torch import nn

inbox, records = queue.Queue(), []


def scribe():
    while (entry := inbox.get()) is not None:
        records.append(entry)


torch.manual_seed(117)
writer = threading.Thread(target=scribe, daemon=True)
writer.start()
net = nn.Sequential(nn.Linear(9, 24), nn.Tanh(), nn.Linear(24, 1))
opt = torch.optim.Adam(net.parameters(), lr=0.01)
spare = torch.randn(64, 9)

for step in range(70):
    x = torch.randn(16, 9)
    opt.zero_grad()
    F.mse_loss(net(x), x.amax(1, keepdim=True)).backward()
    opt.step()
    holdout = F.l1_loss(net(spare), spare.amax(1, keepdim=True))
    inbox.put({"step": step, "holdout": holdout.item()})

inbox.put(None)
writer.join()
print("best step", min(records, key=lambda r: r["holdout"])["step"])
print("result", round(sum(w.detach().double().square().sum().item() for w in net.parameters()), 8))
