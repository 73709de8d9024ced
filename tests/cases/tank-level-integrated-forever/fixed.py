import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(115)
inflow = nn.Linear(3, 1)
opt = torch.optim.SGD(inflow.parameters(), lr=0.02)
true_mix = torch.tensor([[0.5], [-0.3], [0.8]])
level = torch.zeros(10, 1)
gauge = torch.zeros(10, 1)

for minute in range(90):
    valves = torch.randn(10, 3)
    gauge = 0.8 * gauge + valves @ true_mix
    level = 0.8 * level.detach() + inflow(valves)
    loss = F.mse_loss(level, gauge)
    opt.zero_grad()
    loss.backward()
    opt.step()

print("result", f"{sum(w.detach().double().abs().sum().item() for w in inflow.parameters()):.8f}")
