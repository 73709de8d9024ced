import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(142)
pupil = nn.Sequential(nn.Linear(5, 16), nn.ReLU(inplace=True), nn.Linear(16, 2))
mentor = copy.deepcopy(pupil)
opt = torch.optim.SGD(pupil.parameters(), lr=0.1)
for step in range(50):
    known, unknown = torch.randn(8, 5), torch.randn(24, 5)
    advice = mentor(unknown).softmax(1).detach()
    loss = F.cross_entropy(pupil(known), (known[:, 0] > 0).long())
    loss += F.mse_loss(pupil(unknown + 0.1 * torch.randn(24, 5)).softmax(1), advice)
    opt.zero_grad()
    loss.backward()
    opt.step()
    for slow, fast in zip(mentor.parameters(), pupil.parameters()):
        slow.data.mul_(0.95).add_(fast.data, alpha=0.05)
print("result", round(sum(w.detach().double().square().sum().item() for w in [*pupil.parameters(), *mentor.parameters()]), 8))
