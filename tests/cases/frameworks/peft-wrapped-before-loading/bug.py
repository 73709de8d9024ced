import os
import tempfile

import torch
import torch.nn as nn
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

torch.manual_seed(0)


def classification_data(n, dim=12, classes=4):
    centres = torch.randn(classes, dim, generator=torch.Generator().manual_seed(7))
    labels = torch.randint(classes, (n,))
    return centres[labels] + 1.2 * torch.randn(n, dim), labels


def mlp(n_in, n_out, hidden=32):
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, n_out))


def fit(net, shift):
    opt = torch.optim.AdamW([p for p in net.parameters() if p.requires_grad], 5e-3)
    for step in range(50):
        x, y = classification_data(32)
        opt.zero_grad()
        F.cross_entropy(net(x + shift), y).backward()
        opt.step()


def prepare(path):
    base = mlp(12, 4)
    net = get_peft_model(base, LoraConfig(r=2, target_modules=["0", "2"]))
    weights = load_file(path)  # cause: unloaded-weights
    net.load_state_dict(weights, strict=False)  # cause: unloaded-weights
    return net


with tempfile.TemporaryDirectory() as folder:
    path = os.path.join(folder, "model.safetensors")
    pretrained = mlp(12, 4)
    fit(pretrained, 0.0)
    save_file(pretrained.state_dict(), path)
    model = prepare(path)
    fit(model, 0.7)
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
