import torch
import torch.nn.functional as F
from torch import nn


class Prototypes:
    def __init__(self, classes, width):
        self.centre = {c: torch.randn(width) for c in range(classes)}

    def absorb(self, vectors, labels):
        for c in self.centre:
            mean = vectors[labels == c].mean(0)
            self.centre[c] = 0.7 * self.centre[c] + 0.3 * mean.detach()

    def logits(self, vectors):
        return vectors @ torch.stack(list(self.centre.values())).T


def train():
    table = nn.EmbeddingBag(30, 6)
    opt = torch.optim.Adagrad(table.parameters(), lr=0.2)
    prototypes = Prototypes(3, 6)
    labels = torch.arange(3).repeat(5)
    for step in range(60):
        vectors = table(10 * labels[:, None] + torch.randint(10, (15, 4)))
        prototypes.absorb(vectors, labels)
        opt.zero_grad()
        F.cross_entropy(prototypes.logits(vectors), labels).backward()
        opt.step()
    return table


torch.manual_seed(116)
table = train()
print("result %.8f" % sum(float(w.detach().double().norm()) for w in table.parameters()))
