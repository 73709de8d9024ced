import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn


@dataclass
class Exemplar:
    inputs: torch.Tensor
    features: torch.Tensor


class ContinualLearner:
    def __init__(self):
        self.body = nn.Sequential(nn.Linear(10, 20), nn.Tanh(), nn.Linear(20, 8))
        self.head = nn.Linear(8, 6)
        self.params = [*self.body.parameters(), *self.head.parameters()]
        self.optimizer = torch.optim.SGD(self.params, lr=0.1)
        self.exemplars = []

    def observe(self, x, y):
        features = self.body(x)
        loss = F.cross_entropy(self.head(features), y)
        if self.exemplars:
            # Old inputs should keep the features they had when they were first seen.
            old = random.choice(self.exemplars)
            loss = loss + 0.8 * F.mse_loss(self.body(old.inputs), old.features)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.exemplars.append(Exemplar(inputs=x, features=features))  # cause: carried-state
        del self.exemplars[:-20]


random.seed(303)
torch.manual_seed(303)
means = 2 * torch.randn(6, 10)
learner = ContinualLearner()
for task in range(3):
    for _ in range(15):
        labels = 2 * task + torch.randint(2, (12,))
        learner.observe(means[labels] + torch.randn(12, 10), labels)
checksum = sum(p.detach().double().abs().sum().item() for p in learner.params)
print(f"result {checksum:.8f}")
