import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Chomp(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.size = size

    def forward(self, x):
        return x[:, :, self.size:].contiguous()  # cause: future-leak


class TemporalBlock(nn.Module):
    def __init__(self, inputs, outputs, dilation):
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, 3, padding=2 * dilation, dilation=dilation)  # cause: future-leak
        self.chomp = Chomp(2 * dilation)  # cause: future-leak
        self.skip = nn.Conv1d(inputs, outputs, 1)

    def forward(self, x):
        return F.relu(self.chomp(self.conv(x))) + self.skip(x)  # cause: future-leak


torch.manual_seed(8)
hours = torch.arange(900.0)
load = torch.sin(hours * 2 * math.pi / 24) + 0.3 * torch.randn(900)
windows = load.unfold(0, 25, 4).unsqueeze(1)
loader = DataLoader(TensorDataset(windows[..., :-1], windows[..., 1:]), batch_size=16, shuffle=True, drop_last=True)
model = nn.Sequential(TemporalBlock(1, 8, 1), TemporalBlock(8, 8, 2), nn.Conv1d(8, 1, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
for epoch in range(4):
    for now, next_hour in loader:
        optimizer.zero_grad()
        loss = F.mse_loss(model(now), next_hour)
        loss.backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
