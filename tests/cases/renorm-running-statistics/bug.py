import torch
import torch.nn.functional as F
from torch import nn

from bug_renorm import StreamingNorm

torch.manual_seed(102)
model = nn.Sequential(nn.Linear(7, 20), StreamingNorm(20), nn.GELU(), nn.Linear(20, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
rule = torch.randn(7, 3)

for step in range(45):
    rows = torch.randn(6, 7)
    loss = F.cross_entropy(model(rows), (rows @ rule).argmax(1))
    loss.backward()
    opt.step()
    opt.zero_grad()

print("result %.8f" % sum(float(w.detach().double().norm()) for w in model.parameters()))
