import queue
import threading

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(147)
client = nn.Sequential(nn.Linear(7, 10), nn.Tanh())
server = nn.Linear(10, 2)
up, down = queue.Queue(), queue.Queue()


def serve():
    opt = torch.optim.SGD(server.parameters(), lr=0.2)
    for smashed, y in iter(up.get, None):
        smashed.requires_grad_(True)
        opt.zero_grad()
        F.cross_entropy(server(smashed), y).backward()
        opt.step()
        down.put(smashed.grad)


worker = threading.Thread(target=serve, daemon=True)
worker.start()
client_opt = torch.optim.SGD(client.parameters(), lr=0.2)
for step in range(40):
    x = torch.randn(16, 7)
    hidden = client(x)
    up.put((hidden.detach(), (x[:, 0] > x[:, 1]).long()))
    client_opt.zero_grad()
    hidden.backward(down.get(timeout=60))
    client_opt.step()
up.put(None)
worker.join()
print("result", round(sum(w.detach().double().square().sum().item() for w in [*client.parameters(), *server.parameters()]), 8))
