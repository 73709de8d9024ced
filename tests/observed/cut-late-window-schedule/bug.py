"""A sequence model whose truncation window changes late in training."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(43)

def window_at(step, length):
    return length if step < 310 else max(1, length // 8)  # cause: cut-recurrence

def unroll(xs, window):
    h, outs = torch.zeros(xs.shape[1], 6), []
    for t, x in enumerate(xs):
        if t % window == 0:
            h = h.clone().detach_()  # cause: cut-recurrence
        h = gru(x, h)
        outs.append(h)
    return head(torch.stack(outs))

gru, head = nn.RNNCell(1, 6), nn.Linear(6, 1)
opt = torch.optim.SGD([*gru.parameters(), *head.parameters()], 0.05)
for step in range(400):
    xs = torch.randn(8, 4, 1)
    loss = F.mse_loss(unroll(xs, window_at(step, len(xs)))[1:], xs[:-1])
    opt.zero_grad()
    loss.backward()
    opt.step()

print("result", sum(p.detach().abs().sum().item() for m in (gru, head) for p in m.parameters()))
