import torch
from torch import nn

torch.manual_seed(248)
picker = nn.Sequential(nn.Linear(5, 16), nn.Tanh(), nn.Linear(16, 5))
opt = torch.optim.Adam(picker.parameters(), lr=0.02)


def payoff(prices, choice):
    return torch.from_numpy(-prices.numpy()[range(len(prices)), choice.numpy()])


pending = []
for episode in range(160):
    prices = torch.rand(8, 5)
    logits = picker(prices)
    dist = torch.distributions.Categorical(logits=logits)
    choice = dist.sample()
    edge = payoff(prices, choice) - payoff(prices, logits.argmax(1))
    pending.append(-(edge * dist.log_prob(choice)).mean())
    if len(pending) == 5:
        opt.zero_grad()
        sum(pending).backward()
        opt.step()
        pending = []
print("result %.8f" % sum(float(w.detach().double().norm()) for w in picker.parameters()))
