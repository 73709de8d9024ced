import math

import torch
from torch import nn


class Discriminator(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 24), nn.LeakyReLU(0.2))
        self.head = nn.Sequential(nn.Linear(25, 24), nn.LeakyReLU(0.2), nn.Linear(24, 1))

    def forward(self, x):
        h = self.body(x)
        # Minibatch standard deviation, against mode collapse.
        spread = (h.var(0, unbiased=False) + 1e-8).sqrt().mean()
        return self.head(torch.cat([h, spread.expand(len(h), 1)], 1))


def ring(count):
    angle = torch.randint(8, (count,)) * math.pi / 4
    return torch.stack([angle.cos(), angle.sin()], 1) + 0.05 * torch.randn(count, 2)


torch.manual_seed(25)
generator, discriminator = nn.Sequential(nn.Linear(4, 24), nn.ReLU(), nn.Linear(24, 2)), Discriminator()
opt_g = torch.optim.Adam(generator.parameters(), lr=2e-3, betas=(0.5, 0.99))
opt_d = torch.optim.Adam(discriminator.parameters(), lr=2e-3, betas=(0.5, 0.99))
real_label, fake_label = torch.ones(32, 1), torch.zeros(32, 1)
bce = nn.BCEWithLogitsLoss()
for step in range(30):
    fake = generator(torch.randn(32, 4))
    opt_d.zero_grad()
    (bce(discriminator(ring(32)), real_label) + bce(discriminator(fake.detach()), fake_label)).backward()
    opt_d.step()
    opt_g.zero_grad()
    bce(discriminator(fake), real_label).backward()
    opt_g.step()
print("result", sum(p.detach().double().abs().sum().item() for p in (*generator.parameters(), *discriminator.parameters())))
