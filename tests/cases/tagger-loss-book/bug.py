"""Joint intent classification and slot tagging."""
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import nn


@dataclass
class Config:
    vocab: int = 40
    hidden: int = 24
    epochs: int = 4
    batch_size: int = 16
    weights: dict = field(default_factory=lambda: {"intent": 1.0, "slots": 2.0})


class JointTagger(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.embed = nn.Embedding(cfg.vocab, cfg.hidden)
        self.rnn = nn.GRU(cfg.hidden, cfg.hidden, batch_first=True)
        self.intent = nn.Linear(cfg.hidden, 4)
        self.slots = nn.Linear(cfg.hidden, 5)

    def forward(self, tokens):
        states, _ = self.rnn(self.embed(tokens))
        return {"intent": self.intent(states.mean(1)), "slots": self.slots(states).transpose(1, 2)}


class LossBook:
    """Collects the named loss terms of a batch and weights them."""

    def __init__(self, weights):
        self.weights = weights
        self.clear()

    def clear(self):
        self.terms = {name: 0.0 for name in self.weights}

    def add(self, name, value):
        self.terms[name] = self.terms[name] + value  # cause: accumulated-loss

    def total(self):
        return sum(self.weights[name] * value for name, value in self.terms.items())


def train_epoch(model, loader, book, optimizer):
    book.clear()
    seen = []
    for tokens, intent, slots in loader:
        targets = {"intent": intent, "slots": slots}
        for name, logits in model(tokens).items():
            book.add(name, F.cross_entropy(logits, targets[name]))  # cause: accumulated-loss
        loss = book.total()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        seen.append(loss.item())
    return sum(seen) / len(seen)


torch.manual_seed(2)
cfg = Config()
sentences = torch.randint(cfg.vocab, (160, 9))
data = torch.utils.data.TensorDataset(sentences, sentences[:, 0] % 4, sentences % 5)
loader = torch.utils.data.DataLoader(data, batch_size=cfg.batch_size, shuffle=True)
model = JointTagger(cfg)
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
book = LossBook(cfg.weights)
for epoch in range(cfg.epochs):
    print(f"epoch {epoch} loss {train_epoch(model, loader, book, optimizer):.4f}")
print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")
