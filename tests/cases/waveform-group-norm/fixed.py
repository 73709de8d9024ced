import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

LEVELS = 16


class GatedLayer(nn.Module):
    def __init__(self, channels, dilation):
        super().__init__()
        self.dilation = dilation
        self.conv = nn.Conv1d(channels, 2 * channels, 2, dilation=dilation)
        self.norm = nn.LayerNorm(channels)

    def forward(self, x):
        signal, gate = self.conv(F.pad(x, (self.dilation, 0))).chunk(2, dim=1)
        x = x + torch.tanh(signal) * torch.sigmoid(gate)
        return self.norm(x.transpose(1, 2)).transpose(1, 2)


class WaveModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(LEVELS, 12)
        self.layers = nn.Sequential(*[GatedLayer(12, 2 ** i) for i in range(3)])
        self.out = nn.Conv1d(12, LEVELS, 1)

    def forward(self, codes):
        return self.out(self.layers(self.embed(codes).transpose(1, 2)))


def clips(rng, count):
    for _ in range(count):
        wave = np.sin(rng.uniform(0.2, 0.9, (6, 1)) * np.arange(21) + rng.uniform(0, 6, (6, 1)))
        yield torch.from_numpy(np.round((wave + 1) / 2 * (LEVELS - 1))).long()


torch.manual_seed(13)
model = WaveModel()
optimizer = torch.optim.Adam(model.parameters(), lr=8e-3)
for codes in clips(np.random.default_rng(13), 48):
    loss = F.cross_entropy(model(codes[:, :-1]), codes[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
