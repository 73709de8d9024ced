"""Rate-distortion training of a small transform codec with band selection."""
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn


class RoundSTE(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        return grad


@dataclass
class Losses:
    distortion: torch.Tensor
    rate: torch.Tensor
    bands: torch.Tensor

    def total(self, lmbda):
        return lmbda * self.distortion + self.rate + 0.05 * self.bands


class Codec(nn.Module):
    def __init__(self, n=16, m=8):
        super().__init__()
        self.g_a = nn.Sequential(nn.Linear(n, 32), nn.GELU(), nn.Linear(32, m))
        self.selector = nn.Linear(n, m)
        self.g_s = nn.Sequential(nn.Linear(m, 32), nn.GELU(), nn.Linear(32, n))
        self.log_step = nn.Parameter(torch.full((m,), -2.0))
        self.prior_scale = nn.Parameter(torch.ones(m))

    def forward(self, x):
        step = self.log_step.exp()
        symbols = RoundSTE.apply(self.g_a(x) / step)
        soft = torch.sigmoid(self.selector(x))
        keep = (soft > 0.5).float() - soft.detach() + soft
        s = F.softplus(self.prior_scale)
        mass = torch.sigmoid((symbols + 0.5) / s) - torch.sigmoid((symbols - 0.5) / s)
        return Losses(
            distortion=F.mse_loss(self.g_s(symbols * step * keep), x),
            rate=-mass.clamp_min(1e-9).log2().mean(),
            bands=keep.mean(),
        )


def main():
    torch.manual_seed(17)
    basis, codec = torch.randn(4, 16) / 2, Codec()
    optimizer = torch.optim.AdamW(codec.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=40)
    for i in range(40):
        losses = codec(torch.randn(32, 4) @ basis)
        optimizer.zero_grad(set_to_none=False)
        losses.total(lmbda=20.0).backward()
        optimizer.step()
        schedule.step()
        if i % 10 == 0:
            print(f"{i}: mse {losses.distortion.item():.3f}, bits {losses.rate.item():.3f}")


if __name__ == "__main__":
    main()
