import os
import tempfile

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)


def classification_data(n, dim=12, classes=4):
    centres = torch.randn(classes, dim, generator=torch.Generator().manual_seed(7))
    labels = torch.randint(classes, (n,))
    return centres[labels] + 1.2 * torch.randn(n, dim), labels


def make_loader(*tensors, batch_size=32, shuffle=True):
    return DataLoader(TensorDataset(*tensors), batch_size=batch_size, shuffle=shuffle)


def mlp(n_in, n_out, hidden=32):
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, n_out))


def fit(net, loader, epochs):
    opt = torch.optim.Adam(net.parameters(), 3e-3)
    for _ in range(epochs):
        for x, y in loader:
            opt.zero_grad()
            F.cross_entropy(net(x), y).backward()
            opt.step()


def load_matching(net, path):
    saved = torch.load(path, map_location="cpu")["weights"]  # cause: unloaded-weights
    own = net.state_dict()
    usable = {k: v for k, v in saved.items() if k in own and v.shape == own[k].shape}
    own.update(usable)  # cause: unloaded-weights
    print(f"restored {len(usable)} of {len(own)} tensors")


with tempfile.TemporaryDirectory() as folder:
    path = os.path.join(folder, "source.pth")
    source = mlp(12, 6, 48)
    fit(source, make_loader(*classification_data(320, classes=6)), 4)
    torch.save({"weights": source.state_dict(), "epoch": 4}, path)
    model = mlp(12, 3, 48)
    load_matching(model, path)  # cause: unloaded-weights
    fit(model, make_loader(*classification_data(160, classes=3)), 7)
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
