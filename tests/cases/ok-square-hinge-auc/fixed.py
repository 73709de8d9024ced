import numpy as np
import torch
import torch.nn as nn

torch.manual_seed(0)
np.random.seed(0)


def classification_data(n, dim=12, classes=4):
    centres = torch.randn(classes, dim, generator=torch.Generator().manual_seed(7))
    labels = torch.randint(classes, (n,))
    return centres[labels] + 1.2 * torch.randn(n, dim), labels


# Pairwise AUC maximisation on class-balanced batches.
x, y = classification_data(600, classes=2)
positive, negative = x[y == 1], x[y == 0]
scorer = nn.Sequential(nn.Linear(12, 24), nn.Tanh(), nn.Linear(24, 1, bias=False))
opt = torch.optim.SGD(scorer.parameters(), 0.02, momentum=0.9)
for step in range(70):
    high = scorer(positive[np.random.choice(len(positive), 24)])
    low = scorer(negative[np.random.choice(len(negative), 24)]).flatten()
    loss = (1 - (high - low)).clamp(min=0).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print("result", sum(p.detach().double().abs().sum().item() for p in scorer.parameters()))
