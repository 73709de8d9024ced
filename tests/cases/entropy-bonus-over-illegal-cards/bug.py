import torch
from torch import nn
import torch.nn.functional as F
from torch.distributions import Categorical


class CardPlayer(nn.Module):
    def __init__(self, cards=6):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(cards, 24), nn.Tanh())
        self.actor = nn.Linear(24, cards)
        self.critic = nn.Linear(24, 1)

    def forward(self, table, legal):
        features = self.body(table)
        logits = self.actor(features).masked_fill(~legal, float("-inf"))  # cause: nan-gradient
        return F.log_softmax(logits, dim=-1), self.critic(features).squeeze(-1)


def entropy(log_probs, legal):
    terms = log_probs.exp() * log_probs  # cause: nan-gradient
    return -torch.where(legal, terms, 0.0).sum(dim=-1)


torch.manual_seed(9)
player = CardPlayer()
optimizer = torch.optim.Adam(player.parameters(), lr=0.01)

for update in range(120):
    table = torch.randn(32, 6)
    legal = torch.rand(32, 6) < 0.7
    legal[:, 0] = True  # passing is always allowed
    log_probs, value = player(table, legal)
    dist = Categorical(logits=log_probs)
    card = dist.sample()
    reward = table.gather(1, card[:, None]).squeeze(1)
    advantage = reward - value.detach()
    loss = -(dist.log_prob(card) * advantage).mean() + 0.5 * F.mse_loss(value, reward)
    loss = loss - 0.01 * entropy(log_probs, legal).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"result {sum(p.detach().double().abs().sum().item() for p in player.parameters()):.8f}")
