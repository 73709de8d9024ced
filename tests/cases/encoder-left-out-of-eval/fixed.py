"""Heartbeat classification with a separate encoder and head."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(9)


def beats(n, gain):
    kind = torch.randint(3, (n,))
    wave = torch.sin(torch.linspace(0, 6.28, 32) * (1 + 2 * kind[:, None]) + 6 * torch.rand(n, 1))
    return gain * (wave + 0.3 * torch.randn(n, 32))[:, None], kind


class Solver:
    def __init__(self):
        self.encoder = nn.Sequential(
            nn.Conv1d(1, 10, 7, bias=False), nn.BatchNorm1d(10), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten()
        )
        self.model = nn.Sequential(nn.Dropout(0.1), nn.Linear(10, 3))
        self.params = [*self.encoder.parameters(), *self.model.parameters()]
        self.opt = torch.optim.Adam(self.params, lr=1e-2)

    def train_epoch(self, batches):
        self.encoder.train()
        self.model.train()
        for x, y in batches:
            self.opt.zero_grad()
            F.cross_entropy(self.model(self.encoder(x)), y).backward()
            self.opt.step()

    def validate(self, batches):
        self.encoder.eval()
        self.model.eval()
        right = seen = 0
        with torch.no_grad():
            for x, y in batches:
                scores = self.model(self.encoder(x))
                right += (scores.argmax(1) == y).sum().item()
                seen += len(y)
        return right / seen


train, valid = [beats(24, 1.0) for _ in range(10)], [beats(24, 1.3) for _ in range(4)]
solver = Solver()
for epoch in range(4):
    solver.train_epoch(train)
    print(f"epoch {epoch} accuracy {solver.validate(valid):.3f}")
print("result", sum(p.detach().abs().sum().item() for p in [*solver.params, solver.encoder[1].running_var]))
