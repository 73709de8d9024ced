import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Decompose(nn.Module):
    def __init__(self, window=5):
        super().__init__()
        self.window = window

    def forward(self, x):
        padded = F.pad(x.transpose(1, 2), (self.window // 2, self.window // 2), mode="replicate")  # cause: future-leak
        trend = F.avg_pool1d(padded, self.window, stride=1).transpose(1, 2)  # cause: future-leak
        return trend, x - trend


class NextDay(nn.Module):
    def __init__(self, gauges=3):
        super().__init__()
        self.decompose = Decompose()
        self.rnn = nn.GRU(2 * gauges, 16, batch_first=True)
        self.out = nn.Linear(16, gauges)

    def forward(self, levels):
        trend, rest = self.decompose(levels)  # cause: future-leak
        return trend + self.out(self.rnn(torch.cat([trend, rest], -1))[0])


torch.manual_seed(58)
rng = np.random.default_rng(58)
record = np.zeros((600, 3), dtype=np.float32)
for day in range(1, 600):
    record[day] = 0.85 * record[day - 1] + 0.4 * rng.normal(size=3)
model = NextDay()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(50):
    window = torch.from_numpy(np.stack([record[s:s + 17] for s in rng.integers(580, size=12)]))
    loss = F.huber_loss(model(window[:, :-1]), window[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
