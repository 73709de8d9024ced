import torch
from torch import nn
import torch.nn.functional as F


class ContrastiveLoss(nn.Module):
    def __init__(self, margin=1.0):
        super().__init__()
        self.margin = margin

    def forward(self, left, right, same):
        squared = (left - right).pow(2).sum(dim=1)
        distance = squared.sqrt()  # cause: nan-gradient
        return (same * squared + (1 - same) * F.relu(self.margin - distance).pow(2)).mean()


torch.manual_seed(6)
writer = torch.randint(5, (3000,))
signatures = torch.randn(5, 12)[writer] + 0.6 * torch.randn(3000, 12)
tower = nn.Sequential(nn.Linear(12, 24), nn.PReLU(), nn.Linear(24, 4, bias=False))
criterion = ContrastiveLoss()
optimizer = torch.optim.RMSprop(tower.parameters(), lr=2e-3)

for step in range(900):
    first, second = torch.randint(len(writer), (2, 8))
    same = (writer[first] == writer[second]).float()
    loss = criterion(tower(signatures[first]), tower(signatures[second]), same)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(tower.parameters(), 5.0, error_if_nonfinite=True)
    optimizer.step()

print(f"result {sum(p.detach().double().abs().sum().item() for p in tower.parameters()):.8f}")
