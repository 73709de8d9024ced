import torch
import torch.nn.functional as F
from torch import nn

from bug_pool import Pool

torch.manual_seed(202)
rule = nn.Sequential(nn.Conv1d(3, 10, 3, padding=1), nn.ReLU(), nn.Conv1d(10, 3, 1))
opt = torch.optim.Adam(rule.parameters(), lr=3e-3)
pattern = torch.linspace(-1, 1, 12).expand(4, 12)
pool = Pool(0.1 * torch.randn(32, 3, 12))

for step in range(40):
    slots, cells = pool.draw(4)
    for _ in range(4):
        cells = cells + 0.2 * rule(cells).tanh()
    opt.zero_grad()
    F.mse_loss(cells[:, 0], pattern).backward()
    opt.step()
    pool.put_back(slots, cells)  # cause: carried-state

print("result %.8f" % sum(float(w.detach().double().norm()) for w in rule.parameters()))
