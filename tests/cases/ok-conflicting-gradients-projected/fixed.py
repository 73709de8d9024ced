import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(143)
net = nn.Sequential(nn.Linear(6, 14), nn.Tanh(), nn.Linear(14, 2))
opt = torch.optim.Adam(net.parameters(), lr=0.01)
weights = list(net.parameters())


def flat_gradient(loss, more_to_come):
    opt.zero_grad()
    loss.backward(retain_graph=more_to_come)
    return torch.cat([w.grad.flatten() for w in weights])


for step in range(40):
    x = torch.randn(24, 6)
    out = net(x)
    g = flat_gradient(F.mse_loss(out[:, 0], x[:, 0] * x[:, 1]), True)
    h = flat_gradient(F.mse_loss(out[:, 1], -x[:, 0]), False)
    clash = (g @ h).clamp(max=0)
    merged = g - clash / (h @ h) * h + h - clash / (g @ g) * g
    opt.zero_grad()
    for w, piece in zip(weights, merged.split([w.numel() for w in weights])):
        w.grad = piece.view_as(w).clone()
    opt.step()
print("result", f"{sum(w.detach().double().abs().sum().item() for w in weights):.8f}")
