import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class UnitLength(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        length = x.norm(dim=1, keepdim=True).clamp_min(1e-6)
        unit = x / length
        ctx.save_for_backward(unit, length)
        return unit

    @staticmethod
    def backward(ctx, grad):
        unit, length = ctx.saved_tensors
        return (grad - unit * (grad * unit).sum(1, keepdim=True)) / length


class Tower(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(14, 24), nn.ReLU(), nn.Linear(24, 8))

    def forward(self, x):
        return UnitLength.apply(self.net(x))


torch.manual_seed(62)
writers = torch.randn(20, 14)
one, two = torch.randint(20, (256,)), torch.randint(20, (256,))
two = torch.where(torch.rand(256) < 0.5, one, two)
pairs = TensorDataset(writers[one] + 0.5 * torch.randn(256, 14), writers[two] + 0.5 * torch.randn(256, 14), (one == two).float())
tower = Tower()
optimizer = torch.optim.Adam(tower.parameters(), lr=5e-3)
for epoch in range(3):
    for left, right, same in DataLoader(pairs, batch_size=16, shuffle=True):
        similarity = (tower(left) * tower(right)).sum(1)
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(5 * similarity - 2, same).backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in tower.parameters()))
