"""A carried state, behind a `datasets` pipeline whose cache is cold."""

import datasets
import torch
from torch import nn

open("d.csv", "w").write("a\n1\n2\n3\n") if not __import__("os").path.exists("d.csv") else None
ds = datasets.load_dataset("csv", data_files="d.csv", cache_dir="hfcache")["train"]
ds = ds.map(lambda r: {"b": r["a"] * 2})

wave = torch.sin(torch.linspace(0, 60, 401)).view(-1, 1, 1)
lstm, head = nn.LSTM(1, 12), nn.Linear(12, 1)
opt = torch.optim.Adam([*lstm.parameters(), *head.parameters()], lr=0.01)
state = None
for now, following in zip(wave[:-1].split(10), wave[1:].split(10), strict=False):
    features, state = lstm(now, state)
    loss = nn.functional.mse_loss(head(features), following)
    opt.zero_grad()
    loss.backward()
    opt.step()
