import math

import numpy as np
import torch
from torch import nn


class FeatureAttention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.size = heads, width // heads
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.proj = nn.Linear(width, width)

    def split(self, x):
        b, n, _ = x.shape
        return x.view(b, n, self.heads, self.size).permute(2, 0, 1, 3).reshape(-1, n, self.size)  # cause: mixed-samples

    def forward(self, x):
        b, n, width = x.shape
        q, k, v = map(self.split, self.qkv(x).chunk(3, -1))
        weights = (torch.bmm(q, k.transpose(1, 2)) / math.sqrt(self.size)).softmax(-1)
        out = torch.bmm(weights, v)
        out = out.view(b, self.heads, n, self.size).transpose(1, 2).reshape(b, n, width)  # cause: mixed-samples
        return self.proj(out)


class PriceModel(nn.Module):
    def __init__(self, columns=6, width=16):
        super().__init__()
        self.scale = nn.Parameter(torch.randn(columns, width) * 0.5)
        self.shift = nn.Parameter(torch.randn(columns, width) * 0.5)
        self.attention, self.norm = FeatureAttention(width, 4), nn.LayerNorm(width)
        self.head = nn.Linear(columns * width, 1)

    def forward(self, rows):
        x = rows[..., None] * self.scale + self.shift
        return self.head(self.norm(x + self.attention(x)).flatten(1))[:, 0]


torch.manual_seed(6)
rng = np.random.default_rng(6)
table = rng.normal(size=(400, 6)).astype("float32")
price = table[:, 0] * table[:, 1] + table[:, 2]
model = PriceModel()
optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3)
for step in range(50):
    pick = rng.choice(400, 20, replace=False)
    error = model(torch.from_numpy(table[pick])) - torch.from_numpy(price[pick])
    optimizer.zero_grad()
    error.pow(2).mean().backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
