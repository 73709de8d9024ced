"""Two tasks balanced by learnt uncertainties, which have an optimizer of their own."""
import torch
import torch.nn.functional as F
from torch import nn


class HouseNet(nn.Module):
    def __init__(self, n_features, hidden=24):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(n_features, hidden), nn.LayerNorm(hidden), nn.ReLU())
        self.price = nn.Linear(hidden, 1)
        self.district = nn.Linear(hidden, 3)

    def forward(self, x):
        h = self.body(x)
        return self.price(h).squeeze(-1), self.district(h)


class UncertaintyWeighting(nn.Module):
    def __init__(self, n_tasks):
        super().__init__()
        self.log_vars = nn.Parameter(torch.zeros(n_tasks))

    def forward(self, *losses):
        return (torch.stack(losses) * torch.exp(-self.log_vars) + self.log_vars).sum()


def fit(model, weighting, batches, epochs=6):
    optimizers = {
        "model": torch.optim.Adam(model.parameters(), lr=5e-3),
        "weighting": torch.optim.SGD(weighting.parameters(), lr=2e-3),
    }
    for epoch in range(epochs):
        running = 0.0
        for x, price, district in batches:
            model.zero_grad()  # cause: stale-gradient
            price_hat, district_logits = model(x)
            loss = weighting(F.mse_loss(price_hat, price), F.cross_entropy(district_logits, district))
            loss.backward()
            for optimizer in optimizers.values():
                optimizer.step()  # cause: stale-gradient
            running += loss.item()
        sigmas = [round(s, 3) for s in (0.5 * weighting.log_vars.detach()).exp().tolist()]
        print(f"epoch {epoch} loss {running / len(batches):.4f} sigmas {sigmas}")


def main():
    torch.manual_seed(30)
    x = torch.randn(256, 7)
    price = x @ torch.randn(7) * 0.5 + 0.3 * torch.randn(256)
    batches = list(zip(x.split(32), price.split(32), x[:, :3].argmax(1).split(32)))
    model, weighting = HouseNet(7), UncertaintyWeighting(2)
    fit(model, weighting, batches)
    weights = [*model.parameters(), *weighting.parameters()]
    print(f"result {sum(p.detach().double().abs().sum().item() for p in weights):.8f}")


if __name__ == "__main__":
    main()
