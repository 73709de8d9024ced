import math

import torch
import torch.nn.functional as F
from torch import nn


class Matcher(nn.Module):
    def __init__(self):
        super().__init__()
        self.question = nn.Linear(10, 6)
        self.answer = nn.Linear(10, 6)
        self.log_sharpness = nn.Parameter(torch.tensor(1.0))  # cause: starved-parameter

    def forward(self, q, a):
        cosine = F.normalize(self.question(q)) @ F.normalize(self.answer(a)).T
        return cosine * math.exp(self.log_sharpness.item())  # cause: starved-parameter


torch.manual_seed(123)
matcher = Matcher()
opt = torch.optim.Adam(matcher.parameters(), lr=0.02)  # cause: starved-parameter
for step in range(60):
    q = torch.randn(12, 10)
    loss = F.cross_entropy(matcher(q, q.flip(1) + 0.2 * torch.randn(12, 10)), torch.arange(12))
    opt.zero_grad()
    loss.backward()
    opt.step()
print("result %.8f" % sum(float(w.detach().double().norm()) for w in matcher.parameters()))
