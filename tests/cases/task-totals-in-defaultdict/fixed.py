from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import nn

WEIGHT = {"price": 1.0, "sold": 0.5}


def run_epoch(net, opt, shops):
    parts = defaultdict(float)
    for features in shops:
        parts.clear()
        for shop in features:
            price, sold = net(shop).unbind(-1)
            parts["price"] += F.mse_loss(price, shop[:, :2].sum(1))
            parts["sold"] += F.binary_cross_entropy_with_logits(sold, (shop[:, 3] > 0).float())
        objective = sum(WEIGHT[name] * value for name, value in parts.items())
        opt.zero_grad()
        objective.backward()
        opt.step()


if __name__ == "__main__":
    torch.manual_seed(104)
    net = nn.Sequential(nn.Linear(5, 14), nn.ELU(), nn.Linear(14, 2))
    opt = torch.optim.Adam(net.parameters(), lr=0.01)
    shops = torch.randn(12, 3, 10, 5)
    for epoch in range(3):
        run_epoch(net, opt, shops)
    print("result", f"{sum(w.detach().double().abs().sum().item() for w in net.parameters()):.8f}")
