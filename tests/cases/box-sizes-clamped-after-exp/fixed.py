import torch
import torch.nn.functional as F
from torch import nn

from boxes import decode

torch.manual_seed(211)
head = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))
opt = torch.optim.SGD(head.parameters(), lr=0.05, momentum=0.9)
anchor = torch.tensor([1.0, 2.0])
for step in range(40):
    features = torch.randn(12, 8)
    truth = torch.cat([features[:, :2], anchor + features[:, 2:4].abs()], 1)
    loss = F.smooth_l1_loss(decode(head(features), anchor), truth)
    opt.zero_grad()
    loss.backward()
    opt.step()
print("result %.8f" % sum(float(w.detach().double().norm()) for w in head.parameters()))
