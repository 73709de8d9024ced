import torch
import torch.nn.functional as F
from torch import nn


def spectral_gap(made, wanted):
    return (torch.fft.rfft(made).abs() - torch.fft.rfft(wanted).abs()).abs().mean()


torch.manual_seed(231)
synth = nn.Sequential(nn.Linear(1, 24), nn.Tanh(), nn.Linear(24, 32))
opt = torch.optim.Adam(synth.parameters(), lr=0.01)
ticks = torch.linspace(0, 6.28, 32)
for step in range(50):
    pitch = 1 + 2 * torch.rand(10, 1)
    wanted = torch.sin(pitch * ticks)
    made = synth(pitch)
    loss = F.l1_loss(made, wanted) + 0.3 * spectral_gap(made, wanted)
    opt.zero_grad()
    loss.backward()
    opt.step()
print("result", round(sum(w.detach().double().square().sum().item() for w in synth.parameters()), 8))
