import torch
import torch.nn.functional as F
from torch import nn


class Equilibrium(nn.Module):
    def __init__(self):
        super().__init__()
        self.inject, self.loop, self.read = nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 1)
        self.warm = torch.zeros(16, 8)

    def forward(self, x):
        drive = self.inject(x)
        z = self.warm
        with torch.no_grad():
            for _ in range(8):
                z = torch.tanh(0.5 * self.loop(z) + drive)
        z = torch.tanh(0.5 * self.loop(z) + drive)
        self.warm = z
        return self.read(z)


torch.manual_seed(245)
net = Equilibrium()
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for step in range(45):
    x = torch.randn(16, 4)
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1].sin()).backward()
    opt.step()
print("result", f"{sum(w.detach().double().abs().sum().item() for w in net.parameters()):.8f}")
