import math

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(250)
net = nn.Sequential(nn.Linear(4, 16), nn.LeakyReLU(inplace=True), nn.Linear(16, 3))
opt = torch.optim.SGD(net.parameters(), lr=0.2)
centres = 2 * torch.randn(3, 4)
for step in range(60):
    y = torch.randint(3, (6,))
    loose = centres[torch.randint(3, (20,))] + torch.randn(20, 4)
    confidence, guess = net(loose).softmax(1).max(1)
    sure = confidence > 0.9
    if sure.any():
        extra = F.cross_entropy(net(loose[sure] + 0.3 * torch.randn(4)), guess[sure])
    else:
        extra = torch.tensor(0.0)
    loss = F.cross_entropy(net(centres[y] + torch.randn(6, 4)), y) + extra - math.log(3)
    opt.zero_grad()
    loss.backward()
    opt.step()
print("result %.8f" % sum(float(w.detach().double().norm()) for w in net.parameters()))
