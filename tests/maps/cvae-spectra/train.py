"""Conditional beta-VAE on synthetic emission spectra."""
import argparse

import torch
import torch.nn.functional as F
from torch.distributions import Normal, kl_divergence
from torch.utils.data import DataLoader, TensorDataset, random_split

from model import ConditionalVAE


def make_spectra(n, bins, classes):
    label = torch.randint(classes, (n,))
    centre = (label[:, None] + 1) / (classes + 1) + 0.03 * torch.randn(n, 1)
    x = torch.exp(-((torch.linspace(0, 1, bins) - centre) / 0.07) ** 2)
    return x + 0.02 * torch.randn_like(x), label


def elbo(out, x, beta):
    recon = F.mse_loss(out.reconstruction, x, reduction="none").sum(-1).mean()
    kl = kl_divergence(out.posterior, Normal(0.0, 1.0)).sum(-1).mean()
    return recon + beta * kl, {"recon": recon.item(), "kl": kl.item()}


@torch.no_grad()
def validate(model, loader, beta):
    model.eval()
    scores = [elbo(model(x, y), x, beta)[0].item() for x, y in loader]
    model.train()
    return sum(scores) / len(scores)


def main():
    ap = argparse.ArgumentParser()
    ap.add_argument("--epochs", type=int, default=3)
    ap.add_argument("--beta", type=float, default=0.05)
    ap.add_argument("--lr", type=float, default=1e-3)
    args = ap.parse_args()
    torch.manual_seed(0)
    x, y = make_spectra(400, 32, 4)
    class_init = torch.stack([x[y == k].mean(0)[::4] for k in range(4)])
    train, val = random_split(TensorDataset(x, y), [320, 80])
    model = ConditionalVAE(32, class_init)
    opt = torch.optim.Adam(model.parameters(), lr=args.lr)
    print("initial", validate(model, DataLoader(val, 40), args.beta))
    for epoch in range(args.epochs):
        for xb, yb in DataLoader(train, 32, shuffle=True):
            loss, logs = elbo(model(xb, yb), xb, args.beta)
            opt.zero_grad()
            loss.backward()
            opt.step()
        print(epoch, logs, validate(model, DataLoader(val, 40), args.beta))


if __name__ == "__main__":
    main()
