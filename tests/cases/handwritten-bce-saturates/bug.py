import torch
from torch import nn


class WeightedBCE(nn.Module):
    def __init__(self, positive_weight):
        super().__init__()
        self.positive_weight = positive_weight

    def forward(self, logits, is_fraud):
        chance = torch.sigmoid(logits)
        hit = is_fraud * torch.log(chance)
        miss = (1 - is_fraud) * torch.log(1 - chance)  # cause: nan-loss
        return -(self.positive_weight * hit + miss).mean()


def payments(count):
    is_fraud = (torch.rand(count) < 0.25).float()
    fields = torch.randn(count, 8)
    fields[:, :3] += 3.0 * is_fraud[:, None]
    return fields, is_fraud


torch.manual_seed(4)
fields, is_fraud = payments(640)
screener = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1), nn.Flatten(0))
criterion = WeightedBCE(positive_weight=3.0)
optimizer = torch.optim.Adam(screener.parameters(), lr=1e-2)

for epoch in range(1, 41):
    for rows in torch.randperm(len(fields)).split(32):
        loss = criterion(screener(fields[rows]), is_fraud[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if epoch % 10 == 0:
        print(f"epoch {epoch}: bce {loss.item():.4f}")

print(f"result {sum(p.double().abs().sum().item() for p in screener.parameters()):.8f}")
