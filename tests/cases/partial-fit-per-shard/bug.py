import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
np.random.seed(0)


def classification_data(n, dim=12, classes=4):
    centres = torch.randn(classes, dim, generator=torch.Generator().manual_seed(7))
    labels = torch.randint(classes, (n,))
    return centres[labels] + 1.2 * torch.randn(n, dim), labels


def make_loader(*tensors, batch_size=32, shuffle=True):
    return DataLoader(TensorDataset(*tensors), batch_size=batch_size, shuffle=shuffle)


def mlp(n_in, n_out, hidden=32):
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, n_out))


class Estimator:
    def __init__(self):
        self.net, self.opt, self.losses = mlp(12, 4), None, []

    def _compile(self):
        decay = [p for p in self.net.parameters() if p.ndim > 1]
        rest = [p for p in self.net.parameters() if p.ndim == 1]
        self.opt = torch.optim.AdamW([{"params": decay}, {"params": rest, "weight_decay": 0.0}], lr=4e-3)  # cause: replaced-optimizer

    def partial_fit(self, x, y):
        self._compile()  # cause: replaced-optimizer
        for xb, yb in make_loader(torch.from_numpy(x), torch.from_numpy(y)):
            loss = F.cross_entropy(self.net(xb), yb)
            self.opt.zero_grad()
            loss.backward()
            self.opt.step()
            self.losses.append(loss.item())


x, y = (t.numpy() for t in classification_data(900))
estimator = Estimator()
for epoch in range(3):
    for shard in np.array_split(np.random.permutation(900), 6):
        estimator.partial_fit(x[shard], y[shard])
print("result", sum(p.detach().double().abs().sum().item() for p in estimator.net.parameters()))
