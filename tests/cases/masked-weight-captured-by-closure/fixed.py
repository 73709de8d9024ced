import torch
import torch.nn.functional as F
from torch import nn


def make_sparse_layer(weight, keep):
    mask = (torch.rand_like(weight) < keep).float()

    def layer(x):
        pruned = weight * mask
        return x @ pruned

    return layer


torch.manual_seed(205)
w1 = nn.Parameter(0.4 * torch.randn(10, 20))
w2 = nn.Parameter(0.2 * torch.randn(20, 2))
hidden = make_sparse_layer(w1, keep=0.4)
opt = torch.optim.SGD([w1, w2], lr=0.1)

for step in range(45):
    x = torch.randn(30, 10)
    loss = F.cross_entropy(hidden(x).relu() @ w2, (x[:, 4] > 0).long())
    opt.zero_grad()
    loss.backward()
    opt.step()

print("result %.8f" % sum(float(w.detach().double().norm()) for w in (w1, w2)))
