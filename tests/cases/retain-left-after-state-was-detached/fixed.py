import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(220)
rain = torch.rand(8 * 36, 3, 1)
river = 0.6 * rain.roll(1, 0) + 0.4 * rain.roll(3, 0)
lstm, gauge = nn.LSTM(1, 8), nn.Linear(8, 1)
weights = [*lstm.parameters(), *gauge.parameters()]
opt = torch.optim.RMSprop(weights, lr=5e-3)
state = None

for fell, flowed in zip(rain.split(8), river.split(8)):
    out, state = lstm(fell, state)
    state = tuple(s.detach() for s in state)
    opt.zero_grad()
    torch.autograd.backward(F.mse_loss(gauge(out), flowed))
    opt.step()

print("result", round(sum(w.detach().double().square().sum().item() for w in weights), 8))
