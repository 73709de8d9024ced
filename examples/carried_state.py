"""An LSTM learns a wave, and its state brings each step's graph into the next."""

import torch
from torch import nn

torch.manual_seed(0)
wave = torch.sin(torch.linspace(0, 60, 401)).view(-1, 1, 1)
lstm, head = nn.LSTM(1, 12), nn.Linear(12, 1)
optimizer = torch.optim.Adam([*lstm.parameters(), *head.parameters()], lr=0.01)

state = None
for now, following in zip(wave[:-1].split(10), wave[1:].split(10), strict=True):
    features, state = lstm(now, state)
    loss = nn.functional.mse_loss(head(features), following)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
