import torch
import torch.nn.functional as F
from torch import nn


class Runner:
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 2))
        self.opt = torch.optim.SGD(self.net.parameters(), lr=0.1)
        self.x = torch.randn(240, 8)
        self.y = (self.x[:, 0] * self.x[:, 1] > 0).long()

    def train(self):
        self.net.train()
        torch.set_grad_enabled(True)
        for rows in torch.randperm(200).split(20):
            loss = F.cross_entropy(self.net(self.x[rows]), self.y[rows])
            self.opt.zero_grad()
            loss.backward()
            self.opt.step()

    def validate(self):
        self.net.eval()
        torch.set_grad_enabled(False)
        return (self.net(self.x[200:]).argmax(1) == self.y[200:]).float().mean().item()


torch.manual_seed(114)
runner = Runner()
for epoch in range(1, 7):
    runner.train()
    if epoch % 2 == 0:
        print(epoch, runner.validate())
print("result", round(sum(w.detach().double().square().sum().item() for w in runner.net.parameters()), 8))
