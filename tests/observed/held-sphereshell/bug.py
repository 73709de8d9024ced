import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class SphereShell(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.spare, self.b = nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 1)
        self.history = []
    def forward(self, x):
        return self.b(self.a(x).tanh())
    def note(self, loss):
        self.history.append(loss)  # cause: held-graph
net = SphereShell()
opt = torch.optim.SGD([*net.a.parameters(), *net.b.parameters()], lr=0.05)
for step in range(80):
    x = torch.randn(16, 4)
    loss = F.mse_loss(net(x), x[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
    net.note(loss)
print("result", sum(p.detach().double().sum().item() for p in net.parameters()))
