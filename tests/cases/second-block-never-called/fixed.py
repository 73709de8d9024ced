import torch
import torch.nn.functional as F
from torch import nn


def stage(width):
    return nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU())


class Grader(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(6, 14)
        self.stage1 = stage(14)
        self.stage2 = stage(14)
        self.grade = nn.Linear(14, 3)

    def forward(self, x):
        x = self.stage1(self.stem(x))
        x = self.stage2(x)
        return self.grade(x)


def fit(net, steps):
    opt = torch.optim.NAdam(net.parameters(), lr=0.01)
    for _ in range(steps):
        x = torch.randn(20, 6)
        F.cross_entropy(net(x), x[:, :3].abs().argmax(1)).backward()
        opt.step()
        opt.zero_grad()


torch.manual_seed(124)
net = Grader()
fit(net, 60)
print("result %.8f" % sum(float(w.detach().double().norm()) for w in net.parameters()))
