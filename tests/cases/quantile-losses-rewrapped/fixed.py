import torch
from torch import nn

LEVELS = (0.1, 0.5, 0.9)


def pinball(forecast, actual):
    per_level = []
    for column, q in enumerate(LEVELS):
        miss = actual - forecast[:, column]
        per_level.append(torch.maximum(q * miss, (q - 1) * miss).mean())
    return torch.stack(per_level).mean()


torch.manual_seed(113)
net = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, len(LEVELS)))
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for step in range(45):
    weather = torch.randn(32, 4)
    load = weather[:, 0] + weather[:, 1].abs() * torch.randn(32)
    loss = pinball(net(weather), load)
    opt.zero_grad()
    loss.backward()
    opt.step()
print("result %.8f" % sum(float(w.detach().double().norm()) for w in net.parameters()))
