"""Pairwise learning to rank, one query at a time, with gradient accumulation."""
import argparse

import torch
import torch.nn.functional as F
from torch import nn


class Ranker(nn.Module):
    def __init__(self, n_features, hidden):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(n_features, hidden), nn.GELU(), nn.Linear(hidden, 1, bias=False))

    def forward(self, documents):
        return self.layers(documents).squeeze(-1)


def ranknet_loss(scores, relevance):
    better = relevance[:, None] > relevance[None, :]
    return F.softplus(scores[None, :] - scores[:, None])[better].mean()


def make_queries(n, n_features):
    direction = torch.randn(n_features)
    queries = []
    for size in torch.randint(5, 12, (n,)).tolist():
        documents = torch.randn(size, n_features)
        queries.append({"documents": documents, "relevance": documents @ direction + 0.5 * torch.randn(size)})
    return queries


def train(model, queries, args):
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    updates = 0
    for epoch in range(args.epochs):
        group_loss = 0.0
        for i, query in enumerate(queries, 1):
            loss = ranknet_loss(model(query["documents"]), query["relevance"]) / args.accumulate
            group_loss += loss.item()
            loss.backward()
            if i % args.accumulate == 0:
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
                updates += 1
                if updates % 12 == 0:
                    print(f"epoch {epoch} update {updates} loss {group_loss:.4f}")
                group_loss = 0.0


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--accumulate", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=1e-2)
    options = parser.parse_args()
    torch.manual_seed(44)
    ranker = Ranker(9, 20)
    train(ranker, make_queries(48, 9), options)
    print(f"result {sum(p.detach().double().abs().sum().item() for p in ranker.parameters()):.8f}")
