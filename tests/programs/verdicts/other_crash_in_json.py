"""It crashes in step 31, with an error that is not autograd's."""

import torch
import torch.nn as nn

net = nn.Linear(8, 1)
opt = torch.optim.AdamW(net.parameters())
for step in range(40):
    loss = net(torch.randn(32, 8 if step < 30 else 9)).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
