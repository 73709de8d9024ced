import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(152)
net = nn.Sequential(nn.Linear(4, 12), nn.Tanh(), nn.Linear(12, 2))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
anchors = []


def task_loss(column):
    x = torch.randn(16, 4)
    return F.cross_entropy(net(x), (x[:, column] > 0).long())


for column in range(3):
    for step in range(20):
        loss = task_loss(column)
        for p, old, importance in anchors:
            loss = loss + 5 * (importance * (p - old) ** 2).sum()
        opt.zero_grad()
        loss.backward()
        opt.step()
    fisher = [torch.zeros_like(p) for p in net.parameters()]
    for _ in range(10):
        net.zero_grad()
        task_loss(column).backward()
        for f, p in zip(fisher, net.parameters()):
            f += p.grad.square() / 10
    anchors += [(p, p.detach().clone(), f) for p, f in zip(net.parameters(), fisher)]
print("result %.8f" % sum(float(w.detach().double().norm()) for w in net.parameters()))
