import torch
from torch import nn


class Reservoir(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.drive = nn.Linear(2, size)
        self.register_buffer("echo", 0.8 * torch.linalg.qr(torch.randn(size, size)).Q)
        self.activity = torch.zeros(1, size)

    def forward(self, u):
        self.activity = torch.tanh(self.activity @ self.echo + self.drive(u))  # cause: growing-graph
        return self.activity.mean()


torch.manual_seed(215)
tank = Reservoir(12)
opt = torch.optim.Adam(tank.parameters(), lr=0.01)
for u in torch.randn(100, 1, 2):
    loss = (tank(u) - 0.3 * u.sum().tanh()) ** 2  # cause: growing-graph
    opt.zero_grad()
    loss.backward(retain_graph=True)
    opt.step()
print("result", f"{sum(w.detach().double().abs().sum().item() for w in tank.parameters()):.8f}")
