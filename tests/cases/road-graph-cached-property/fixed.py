import torch
import torch.nn.functional as F
from torch import nn


class RoadNet(nn.Module):
    def __init__(self, junctions):
        super().__init__()
        self.place = nn.Parameter(0.5 * torch.randn(junctions, 4))
        self.read = nn.Linear(3, 1)

    @property
    def adjacency(self):
        return torch.softmax(self.place @ self.place.T, dim=1)

    def forward(self, speeds):
        return self.read(self.adjacency @ speeds).squeeze(-1)


def main():
    torch.manual_seed(106)
    net = RoadNet(9)
    opt = torch.optim.AdamW(net.parameters(), lr=0.02)
    for step in range(40):
        speeds = torch.randn(16, 9, 3)
        loss = F.l1_loss(net(speeds), speeds[..., -1].roll(1, 1))
        opt.zero_grad()
        loss.backward()
        opt.step()
    print("result", f"{sum(w.detach().double().abs().sum().item() for w in net.parameters()):.8f}")


main()
