import torch
from torch import nn


class Bidder:
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 4))
        self.opt = torch.optim.Adam(self.net.parameters(), lr=0.01)
        self.terms = []

    def play(self, market):
        dist = torch.distributions.Categorical(logits=self.net(market))
        bid = dist.sample()
        profit = 1.0 if bid.item() == int((market > 0).sum()) else -0.2
        self.terms.append(-profit * dist.log_prob(bid))

    def learn(self):
        self.opt.zero_grad()
        torch.stack(self.terms).mean().backward()
        self.opt.step()
        self.terms.clear()


torch.manual_seed(103)
bidder = Bidder()
for day in range(35):
    for market in torch.randn(6, 3):
        bidder.play(market)
    bidder.learn()
print("result", round(sum(w.detach().double().square().sum().item() for w in bidder.net.parameters()), 8))
