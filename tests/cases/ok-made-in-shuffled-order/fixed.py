import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


class MaskedLinear(nn.Linear):
    def __init__(self, mask):
        super().__init__(mask.size(1), mask.size(0))
        self.register_buffer("mask", mask.float())

    def forward(self, x):
        return F.linear(x, self.weight * self.mask, self.bias)


torch.manual_seed(72)
# The density is factorised in a random order of the steps, not from left to right.
rank = torch.randperm(10)
degree = torch.arange(36) % 9
model = nn.Sequential(MaskedLinear(degree[:, None] >= rank[None]), nn.ReLU(), MaskedLinear(rank[:, None] > degree[None]))
rhythms = ((torch.rand(240, 10) < 0.2).cumsum(1) + torch.randint(2, (240, 1))).remainder(2).float()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(4):
    for bars in DataLoader(rhythms, batch_size=20, shuffle=True):
        loss = F.binary_cross_entropy_with_logits(model(bars), bars)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
