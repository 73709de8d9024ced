"""Credit scoring with an adversary that tries to recover a protected attribute."""
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn


@dataclass
class Options:
    features: int = 10
    code: int = 8
    fairness: float = 0.5
    steps: int = 60
    lr: float = 5e-3


def mlp(n_in, n_hidden, n_out):
    return nn.Sequential(nn.Linear(n_in, n_hidden), nn.LeakyReLU(0.1), nn.Linear(n_hidden, n_out))


def applicants(n, opt):
    group = (torch.rand(n, 1) < 0.4).float()
    x = torch.randn(n, opt.features) + 0.7 * group
    return x, (x[:, :3].sum(1, keepdim=True) > 0.5).float(), group


class FairTrainer:
    def __init__(self, opt):
        self.opt = opt
        self.encoder = mlp(opt.features, 24, opt.code)
        self.scorer = nn.Linear(opt.code, 1)
        self.adversary = mlp(opt.code, 16, 1)
        self.main_optimizer = torch.optim.Adam([*self.encoder.parameters(), *self.scorer.parameters()], lr=opt.lr)
        self.adv_optimizer = torch.optim.Adam(self.adversary.parameters(), lr=opt.lr)

    def compute_losses(self, x, label, group):
        code = self.encoder(x)
        return {
            "task": F.binary_cross_entropy_with_logits(self.scorer(code), label),
            "adversary": F.binary_cross_entropy_with_logits(self.adversary(code.detach()), group),
            "confusion": self.adversary(code).sigmoid().sub(0.5).square().mean(),  # cause: step-before-backward
        }

    @staticmethod
    def apply(optimizer, loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()  # cause: step-before-backward

    def train_step(self, x, label, group):
        losses = self.compute_losses(x, label, group)
        self.apply(self.adv_optimizer, losses["adversary"])  # cause: step-before-backward
        self.apply(self.main_optimizer, losses["task"] + self.opt.fairness * losses["confusion"])
        return {name: round(value.item(), 4) for name, value in losses.items()}


if __name__ == "__main__":
    torch.manual_seed(21)
    options = Options()
    trainer = FairTrainer(options)
    for step in range(options.steps):
        stats = trainer.train_step(*applicants(48, options))
        if step % 20 == 19:
            print(step, stats)
    nets = nn.ModuleList([trainer.encoder, trainer.scorer, trainer.adversary])
    print(f"result {sum(p.detach().double().abs().sum().item() for p in nets.parameters()):.8f}")
