import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(148)
eye = nn.Sequential(nn.Conv2d(1, 5, 3), nn.ReLU(inplace=True), nn.Conv2d(5, 5, 3)).eval().requires_grad_(False)


def gram(picture):
    maps = eye(picture).flatten(2)[0]
    return maps @ maps.T / maps.shape[1]


texture = gram(torch.rand(1, 1, 12, 12).round())
canvas = torch.rand(1, 1, 12, 12, requires_grad=True)
opt = torch.optim.Adam([canvas], lr=0.03)
for step in range(50):
    opt.zero_grad()
    loss = 1e4 * F.mse_loss(gram(canvas), texture)
    loss.backward()
    opt.step()
    canvas.data.clamp_(0, 1)
print("result", round(sum(w.detach().double().square().sum().item() for w in [canvas]), 8))
