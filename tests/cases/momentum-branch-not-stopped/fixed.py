import copy

import torch
import torch.nn.functional as F
from torch import nn


class Bootstrap(nn.Module):
    def __init__(self):
        super().__init__()
        self.online = nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 6))
        self.predictor = nn.Linear(6, 6)
        self.slow = copy.deepcopy(self.online)

    def forward(self, one, other):
        aim = self.slow(other).detach()
        return 1 - F.cosine_similarity(self.predictor(self.online(one)), aim).mean()

    @torch.no_grad()
    def follow(self):
        for slow, fast in zip(self.slow.parameters(), self.online.parameters()):
            slow.lerp_(fast, 0.05)


torch.manual_seed(225)
model = Bootstrap()
opt = torch.optim.SGD([*model.online.parameters(), *model.predictor.parameters()], lr=0.1)
for step in range(50):
    x = torch.randn(20, 10)
    model.zero_grad()
    model(F.dropout(x, 0.2), F.dropout(x, 0.2)).backward()
    opt.step()
    model.follow()
print("result", round(sum(w.detach().double().square().sum().item() for w in model.parameters()), 8))
