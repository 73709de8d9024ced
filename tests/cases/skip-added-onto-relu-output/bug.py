import torch
import torch.nn.functional as F
from torch import nn

from bug_blocks import Residual

torch.manual_seed(111)
denoiser = nn.Sequential(nn.Conv1d(1, 6, 3, padding=1), Residual(6, 1), Residual(6, 2), nn.Conv1d(6, 1, 1))
opt = torch.optim.Adam(denoiser.parameters(), lr=0.01)
clock = torch.linspace(0, 6, 32)

for step in range(32):
    clean = torch.sin(clock + 6 * torch.rand(8, 1, 1))
    loss = F.mse_loss(denoiser(clean + 0.3 * torch.randn_like(clean)), clean)
    opt.zero_grad()
    loss.backward()
    opt.step()

print("result", round(sum(w.detach().double().square().sum().item() for w in denoiser.parameters()), 8))
