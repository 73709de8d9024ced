"""A recurrent classifier that keeps its state in a property."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(41)

class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head, self._state = nn.LSTMCell(3, 12), nn.Linear(12, 3), None

    @property
    def state(self):
        return self._state

    def forward(self, xs):
        self._state = None
        for x in xs:
            self._state = self.cell(x, self.state)
        return self.head(self._state[0])

net = Reader()
opt = torch.optim.Adam(net.parameters(), 1e-2)
for step in range(50):
    xs = torch.randn(7, 16, 3)
    loss = F.cross_entropy(net(xs), xs[0].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()

print("result", sum(p.detach().abs().sum().item() for p in net.parameters()))
