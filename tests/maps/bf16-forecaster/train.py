import json
from types import SimpleNamespace

import torch
from torch import nn

DEFAULTS = '{"dtype": "bfloat16", "lookback": 24, "horizon": 6, "width": 32, "lr": 0.0005, "steps": 30}'


class RMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x):
        scale = x.float().pow(2).mean(-1, keepdim=True).add(1e-6).rsqrt()
        return self.gain * (x.float() * scale).type_as(x)


class GatedBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = RMSNorm(width)
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(2 * width, width, bias=False)

    def forward(self, x):
        a, b = self.up(self.norm(x)).chunk(2, dim=-1)
        return x + self.down(nn.functional.silu(a) * b)


def build_model(cfg):
    model = nn.Sequential(
        nn.Linear(cfg.lookback, cfg.width, bias=False),
        GatedBlock(cfg.width),
        GatedBlock(cfg.width),
        nn.Linear(cfg.width, cfg.horizon, bias=False),
    )
    for p in model.parameters():
        if p.dim() == 2:
            nn.init.normal_(p, std=0.02)
    return model.to(getattr(torch, cfg.dtype))


def windows(cfg, batch=32):
    t = torch.arange(cfg.lookback + cfg.horizon)
    series = torch.sin(t * (0.2 + 0.2 * torch.rand(batch, 1)) + 6.28 * torch.rand(batch, 1))
    return series[:, : cfg.lookback].to(getattr(torch, cfg.dtype)), series[:, cfg.lookback :]


def main():
    cfg = SimpleNamespace(**json.loads(DEFAULTS))
    torch.manual_seed(9)
    model = build_model(cfg)
    opt = torch.optim.AdamW(model.parameters(), lr=cfg.lr, weight_decay=0.01)
    for step in range(cfg.steps):
        past, future = windows(cfg)
        forecast = model(past).float()
        level = (forecast - future).abs().mean()
        slope = (forecast.diff() - future.diff()).abs().mean()
        loss = level + 0.5 * slope
        opt.zero_grad()
        loss.backward()
        opt.step()
        if step % 10 == 0:
            print(step, loss.item())


if __name__ == "__main__":
    main()
