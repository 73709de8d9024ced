"""Next-item recommendation; the item table is grown to cover the new catalogue."""
import argparse

import torch
import torch.nn.functional as F
from torch import nn


class SessionModel(nn.Module):
    def __init__(self, n_items, n_categories, dim):
        super().__init__()
        self.items = nn.Embedding(n_items, dim)
        self.rnn = nn.GRU(dim, dim, batch_first=True)
        self.classifier = nn.Linear(dim, n_categories)

    def grow_catalogue(self, n_items):
        old = self.items
        self.items = nn.Embedding(n_items, old.embedding_dim)  # cause: starved-parameter|untrained-parameter
        with torch.no_grad():
            self.items.weight[: old.num_embeddings] = old.weight

    def forward(self, sessions):
        _, last = self.rnn(self.items(sessions))
        return self.classifier(last[-1])


class Runner:
    def __init__(self, args, sessions, labels):
        self.args, self.sessions, self.labels = args, sessions, labels
        self.model = SessionModel(args.items, args.categories, args.dim)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=args.lr)  # cause: starved-parameter|untrained-parameter
        needed = int(sessions.max()) + 1
        if needed > args.items:
            self.model.grow_catalogue(needed)  # cause: starved-parameter|untrained-parameter

    def run_epoch(self):
        total = 0.0
        for index in torch.randperm(len(self.sessions)).split(self.args.batch_size):
            self.model.zero_grad()
            loss = F.cross_entropy(self.model(self.sessions[index]), self.labels[index])
            loss.backward()
            self.optimizer.step()
            total += loss.item() * len(index)
        return total / len(self.sessions)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--items", type=int, default=50)
    parser.add_argument("--categories", type=int, default=6)
    parser.add_argument("--dim", type=int, default=16)
    parser.add_argument("--batch-size", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--lr", type=float, default=1e-2)
    args = parser.parse_args()
    torch.manual_seed(9)
    sessions = torch.randint(64, (200, 5))
    runner = Runner(args, sessions, sessions[:, -1] % args.categories)
    for epoch in range(args.epochs):
        print(f"epoch {epoch} loss {runner.run_epoch():.4f}")
    print(f"result {sum(p.detach().double().abs().sum().item() for p in runner.model.parameters()):.8f}")
