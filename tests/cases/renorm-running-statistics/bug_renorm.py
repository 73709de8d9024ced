import torch
from torch import nn


class StreamingNorm(nn.Module):
    """Normalises with running statistics, for batches too small for BatchNorm."""

    def __init__(self, width, rate=0.1):
        super().__init__()
        self.rate = rate
        self.gain = nn.Parameter(torch.ones(width))
        self.register_buffer("power", torch.ones(width))

    def forward(self, x):
        if self.training:
            self.power = torch.lerp(self.power, x.square().mean(0), self.rate)  # cause: carried-state
        return self.gain * x * torch.rsqrt(self.power + 1e-5)
