import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)


def image_data(n, classes=4, size=8):
    patterns = torch.randn(classes, 1, size, size, generator=torch.Generator().manual_seed(3))
    labels = torch.randint(classes, (n,))
    return 0.5 * patterns[labels] + torch.randn(n, 1, size, size), labels


def make_loader(*tensors, batch_size=32, shuffle=True):
    return DataLoader(TensorDataset(*tensors), batch_size=batch_size, shuffle=shuffle)


class Experiment:
    def __init__(self):
        self.encoder = nn.Sequential(nn.Conv2d(1, 6, 3, bias=False), nn.BatchNorm2d(6), nn.ReLU(), nn.Flatten())
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(216, 4))
        self.opt = torch.optim.SGD([*self.encoder.parameters(), *self.head.parameters()], 0.02, momentum=0.9)

    def train_epoch(self, loader):
        self.encoder.train()
        self.head.train()
        for x, y in loader:
            self.opt.zero_grad()
            F.cross_entropy(self.head(self.encoder(x)), y).backward()
            self.opt.step()

    @torch.no_grad()
    def confusion(self, loader):
        self.encoder.eval()
        self.head.eval()
        table = np.zeros((4, 4))
        for x, y in loader:
            scores = self.head(self.encoder(x)).numpy()
            np.add.at(table, (y.numpy(), scores.argmax(1)), 1)
        return table


run = Experiment()
train, valid = make_loader(*image_data(320)), make_loader(*image_data(96), shuffle=False)
for epoch in range(5):
    run.train_epoch(train)
    table = run.confusion(valid)
    print("balanced accuracy", np.mean(table.diagonal() / table.sum(1)))
print("result", sum(p.detach().double().abs().sum().item() for part in (run.encoder, run.head) for p in part.parameters()))
