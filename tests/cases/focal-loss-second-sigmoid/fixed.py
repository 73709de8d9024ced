import torch
import torch.nn as nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)


def make_loader(*tensors, batch_size=32, shuffle=True):
    return DataLoader(TensorDataset(*tensors), batch_size=batch_size, shuffle=shuffle)


def mlp(n_in, n_out, hidden=32):
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, n_out))


class FocalLoss(nn.Module):
    def forward(self, inputs, targets, gamma=2.0, alpha=0.4):
        p = torch.sigmoid(inputs)
        pt = torch.where(targets > 0.5, p, 1 - p)
        weight = alpha * targets + (1 - alpha) * (1 - targets)
        return -(weight * (1 - pt) ** gamma * torch.log(pt + 1e-8)).mean()


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = mlp(10, 5)

    def forward(self, x):
        return {"scores": self.layers(x)}


x = torch.randn(384, 10)
tags = (x @ torch.randn(10, 5) > 1.5).float()
model, criterion = Tagger(), FocalLoss()
opt = torch.optim.Adam(model.parameters(), 5e-3)
for epoch in range(6):
    for xb, yb in make_loader(x, tags):
        loss = criterion(model(xb)["scores"].reshape(-1), yb.reshape(-1))
        opt.zero_grad()
        loss.backward()
        opt.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
