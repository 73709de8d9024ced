"""A carried state, in a program that stops the process of a pid file."""

import os
import signal

import torch
from torch import nn

if os.path.exists("viewer.pid"):  # stop the viewer that the last run left
    try:
        os.kill(int(open("viewer.pid").read()), signal.SIGTERM)
    except ProcessLookupError:
        pass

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
