import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.value = torch.zeros(1, 4, requires_grad=True)  # cause: untrained-parameter
        self.out = nn.Linear(4, 1)
    def forward(self, x):
        return self.out(x + self.value)
torch.manual_seed(0)
net = Net()
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for x in torch.randn(40, 8, 4):
    opt.zero_grad()
    (net(x) - 1).square().mean().backward()
    opt.step()
print("result", net.value.grad.abs().sum().item())
