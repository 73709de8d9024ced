from typing import NamedTuple

import torch
import torch.nn as nn
import torch.nn.functional as F


class Quantized(NamedTuple):
    values: torch.Tensor
    codes: torch.Tensor
    losses: dict


class VectorQuantizer(nn.Module):
    def __init__(self, size, dim):
        super().__init__()
        self.codebook = nn.Embedding(size, dim)
        self.codebook.weight.data.uniform_(-0.3, 0.3)

    def forward(self, z):
        z = z.permute(0, 2, 3, 1)
        dist = torch.cdist(z.flatten(0, 2), self.codebook.weight)
        codes = dist.argmin(dim=1).view(z.shape[:-1])
        z_q = self.codebook(codes)
        target = z.detach()
        losses = {
            "embedding": F.mse_loss(z_q, target),
            "commitment": F.mse_loss(target, z_q.detach()),
        }
        return Quantized(z_q.permute(0, 3, 1, 2), codes, losses)
