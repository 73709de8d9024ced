import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class MixStyle(nn.Module):
    """Domain generalisation: blends each image's feature statistics with those of another image."""

    def forward(self, x):
        if not self.training:
            return x
        mean = x.mean((2, 3), keepdim=True).detach()
        std = (x.var((2, 3), keepdim=True) + 1e-6).sqrt().detach()
        share = torch.distributions.Beta(0.3, 0.3).sample((len(x), 1, 1, 1))
        partner = torch.randperm(len(x))
        return (x - mean) / std * torch.lerp(std, std[partner], share) + torch.lerp(mean, mean[partner], share)


torch.manual_seed(68)
labels = torch.randint(3, (180,))
images = (torch.randn(3, 3, 7, 7)[labels] + torch.randn(180, 3, 7, 7)) * (0.5 + torch.rand(180, 3, 1, 1)) + torch.randn(180, 3, 1, 1)
model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), MixStyle(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(72, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
for epoch in range(4):
    model.train()
    for x, y in DataLoader(TensorDataset(images[:150], labels[:150]), batch_size=15, shuffle=True):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print("accuracy", (model(images[150:]).argmax(1) == labels[150:]).float().mean().item())
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
