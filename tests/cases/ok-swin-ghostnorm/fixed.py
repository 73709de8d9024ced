import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

class GhostNorm(nn.Module):
    def __init__(self, dim, ghost=4):
        super().__init__()
        self.ghost = ghost
        self.weight = nn.Parameter(torch.ones(dim))
        self.bias = nn.Parameter(torch.zeros(dim))

    def forward(self, x):
        g = x.reshape(x.size(0) // self.ghost, -1, x.size(-1))
        g = g - g.mean(1, keepdim=True)
        g = g * torch.rsqrt(g.pow(2).mean(1, keepdim=True) + 1e-5)
        return g.view_as(x) * self.weight + self.bias

def partition(x, w):
    B, H, W, C = x.shape
    return x.view(B, H // w, w, W // w, w, C).permute(0, 1, 3, 2, 4, 5).reshape(-1, w * w, C)

def merge(x, w, H, W):
    C = x.size(-1)
    return x.view(-1, H // w, W // w, w, w, C).permute(0, 1, 3, 2, 4, 5).reshape(-1, H, W, C)

class Block(nn.Module):
    def __init__(self, shift):
        super().__init__()
        self.shift, self.norm = shift, GhostNorm(16)
        self.qkv, self.proj = nn.Linear(16, 48, bias=False), nn.Linear(16, 16)
        region = torch.zeros(1, 8, 8, 1)
        if shift:
            region[:, -shift:] += 1
            region[:, :, -shift:] += 2
        r = partition(region, 4).squeeze(-1)
        self.register_buffer("mask", (r[:, None] != r[:, :, None]) * -100.0)

    def forward(self, x):
        s = self.shift
        win = partition(self.norm(x).roll((-s, -s), (1, 2)), 4)
        q, k, v = self.qkv(win).view(-1, 16, 3, 4, 4).permute(2, 0, 3, 1, 4)
        a = (q @ k.mT / 2).view(-1, 4, 4, 16, 16) + self.mask[None, :, None]
        o = (a.flatten(0, 1).softmax(-1) @ v).transpose(1, 2).flatten(2)
        return x + merge(self.proj(o), 4, 8, 8).roll((s, s), (1, 2))

model = nn.Sequential(nn.Linear(3, 16), Block(0), Block(2), nn.Linear(16, 4))
opt = torch.optim.Adam(model.parameters(), lr=3e-3)
for step in range(30):
    y = torch.randint(4, (16,))
    x = torch.randn(16, 8, 8, 3) + 0.4 * y.view(-1, 1, 1, 1)
    loss = F.cross_entropy(model(x).mean((1, 2)), y)
    opt.zero_grad()
    loss.backward()
    opt.step()

print("result", sum(p.detach().abs().sum().item() for p in model.parameters()))
