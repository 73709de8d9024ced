import torch
import torch.nn.functional as F
from torch import nn


def channel_shuffle(x, groups):
    n, c, h, w = x.shape
    x = x.view(n, groups, c // groups, h, w)
    x = x.permute(0, 2, 1, 3, 4)
    return x.reshape(n, c, h, w)


class Unit(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 1, groups=2, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        self.second = nn.Conv2d(channels, channels, 3, padding=1, groups=2)

    def forward(self, x):
        y = F.relu(self.norm(self.first(x)))
        y = channel_shuffle(y, 2)
        return F.relu(x + self.second(y))


torch.manual_seed(2)
templates = torch.randn(5, 3, 8, 8)
net = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), Unit(8), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(128, 5))
opt = torch.optim.SGD(net.parameters(), lr=0.03, momentum=0.9)
for step in range(45):
    labels = torch.randint(5, (12,))
    images = templates[labels] + 2 * torch.randn(12, 3, 8, 8)
    loss = F.cross_entropy(net(images), labels)
    opt.zero_grad()
    loss.backward()
    opt.step()
print("result", sum(p.detach().double().abs().sum().item() for p in net.parameters()))
