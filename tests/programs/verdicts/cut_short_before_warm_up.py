"""A correct program, one of whose layers first runs in step 201."""

import torch
import torch.nn as nn

enc, proj = nn.Linear(8, 4), nn.Linear(4, 4)
opt = torch.optim.AdamW([*enc.parameters(), *proj.parameters()], 1e-3)
for step in range(300):
    h = enc(torch.randn(32, 8))
    loss = h.pow(2).mean()
    # an auxiliary loss after a warm-up
    if step >= 200:
        loss = loss + proj(h).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
