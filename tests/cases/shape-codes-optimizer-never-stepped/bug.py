import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(222)
radii = torch.linspace(0.3, 1.2, 6)
codes = nn.Parameter(0.01 * torch.randn(6, 3))  # cause: untrained-parameter
surface = nn.Sequential(nn.Linear(5, 24), nn.Softplus(), nn.Linear(24, 1))
surface_opt = torch.optim.Adam(surface.parameters(), lr=0.01)
code_opt = torch.optim.Adam([codes], lr=0.03)  # cause: untrained-parameter

for step in range(55):
    which, point = torch.randint(6, (48,)), torch.randn(48, 2)
    distance = surface(torch.cat([codes[which], point], 1))[:, 0]
    loss = F.l1_loss(distance, point.norm(dim=1) - radii[which])
    surface_opt.zero_grad()
    code_opt.zero_grad()
    loss.backward()
    surface_opt.step()

print("result", round(sum(w.detach().double().square().sum().item() for w in [codes, *surface.parameters()]), 8))
