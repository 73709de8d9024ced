"""A carried state, in a program that ends by writing a parquet file from native code."""

import pandas as pd
import torch
from torch import nn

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
pd.DataFrame({"loss": [loss.item()]}).to_parquet("metrics.parquet")
