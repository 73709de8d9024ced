"""A waveform model that changes to a spectral loss for its last stage."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(36)

def mlp(n_in, width, n_out):
    return nn.Sequential(nn.Linear(n_in, width), nn.GELU(), nn.Linear(width, n_out))

def magnitude(wave):
    return torch.as_tensor(np.abs(np.fft.rfft(wave.numpy(force=True)))).float()  # cause: severed-graph

def spectral(pred, target):
    return F.l1_loss(magnitude(pred), magnitude(target))

def criterion_at(step):
    return F.mse_loss if step < 320 else spectral

net, basis = mlp(3, 8, 8), torch.randn(3, 8)
opt = torch.optim.SGD(net.parameters(), 0.03)
for step in range(400):
    x = torch.randn(8, 3)
    loss = criterion_at(step)(net(x), x @ basis)
    loss.requires_grad_(True)
    opt.zero_grad()
    loss.backward()
    opt.step()

print("result", sum(p.detach().abs().sum().item() for p in net.parameters()))
