import os
import tempfile

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


def classification_data(n, dim=12, classes=4):
    centres = torch.randn(classes, dim, generator=torch.Generator().manual_seed(7))
    labels = torch.randint(classes, (n,))
    return centres[labels] + 1.2 * torch.randn(n, dim), labels


def mlp(n_in, n_out, hidden=32):
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, n_out))


def fit(net, steps=40, lr=3e-3):
    opt = torch.optim.Adam([p for p in net.parameters() if p.requires_grad], lr)
    for _ in range(steps):
        x, y = classification_data(32)
        opt.zero_grad()
        F.cross_entropy(net(x), y).backward()
        opt.step()
    return net


def experiment(checkpoint, pretrained):
    net = mlp(12, 4, checkpoint["config"]["hidden"])
    if pretrained:
        net.load_state_dict(checkpoint["model"])
    fit(net, 35)
    with torch.no_grad():
        print("pretrained", pretrained, F.cross_entropy(net(vx), vy).item())
    return net


vx, vy = classification_data(100)
with tempfile.TemporaryDirectory() as folder:
    path = os.path.join(folder, "source.pt")
    torch.save({"config": {"hidden": 24}, "model": fit(mlp(12, 4, 24)).state_dict()}, path)
    checkpoint = torch.load(path)
baseline = experiment(checkpoint, pretrained=False)
tuned = experiment(checkpoint, pretrained=True)
print("result", sum(p.detach().double().abs().sum().item() for part in (baseline, tuned) for p in part.parameters()))
