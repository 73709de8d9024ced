import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class AdaLNBlock(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.norm = nn.LayerNorm(d, elementwise_affine=False)
        self.mlp = nn.Sequential(nn.Linear(d, 2 * d), nn.GELU(), nn.Linear(2 * d, d))
        self.modulation = nn.Linear(d, 3 * d)
        nn.init.zeros_(self.modulation.weight)
        nn.init.zeros_(self.modulation.bias)

    def forward(self, x, c):
        shift, scale, gate = self.modulation(c).chunk(3, -1)
        return x + gate * self.mlp(self.norm(x) * (1 + scale) + shift)


class Denoiser(nn.Module):
    def __init__(self, timesteps, d=24):
        super().__init__()
        self.lift = nn.Linear(2, d)
        self.time = nn.Embedding(timesteps, d)
        self.blocks = nn.ModuleList([AdaLNBlock(d) for _ in range(2)])
        self.final = nn.Linear(d, 2)

    def forward(self, x, t):
        h, c = self.lift(x), nn.functional.silu(self.time(t))
        for block in self.blocks:
            h = checkpoint(block, h, c, use_reentrant=True) if torch.is_grad_enabled() else block(h, c)
        return self.final(h)
