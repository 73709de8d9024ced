"""Segmentation trained on an overlap score from a registry."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(37)

def dice(prob, mask):
    return (2 * (prob * mask).sum() + 1) / (prob.sum() + mask.sum() + 1)

def as_loss(metric):
    def wrapped(logits, mask):
        prob = logits.sigmoid()
        return 1 - metric(prob, mask)
    return wrapped

LOSSES = {"dice": as_loss(dice), "bce": F.binary_cross_entropy_with_logits}
config = {"loss": "dice", "lr": 1e-2}
net = nn.Sequential(nn.Conv1d(1, 4, 3, padding=1), nn.Tanh(), nn.Conv1d(4, 1, 1))
opt = torch.optim.Adam(net.parameters(), config["lr"])
for step in range(50):
    signal = torch.randn(8, 1, 16)
    loss = LOSSES[config["loss"]](net(signal), (signal > 0.3).float())
    opt.zero_grad()
    loss.backward()
    opt.step()

print("result", sum(p.detach().abs().sum().item() for p in net.parameters()))
