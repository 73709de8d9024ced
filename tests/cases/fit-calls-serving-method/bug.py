import torch
import torch.nn.functional as F
from torch import nn


class Regressor:
    def __init__(self, width):
        self.net = nn.Sequential(nn.Linear(width, 16), nn.ReLU(), nn.Linear(16, 1))

    @torch.no_grad()  # cause: severed-graph
    def predict(self, x):  # cause: severed-graph
        return self.net(x).squeeze(1)  # cause: severed-graph

    def fit(self, x, y, epochs=40):
        opt = torch.optim.Adam(self.net.parameters(), lr=0.02)
        for _ in range(epochs):
            guess = self.predict(x)  # cause: severed-graph
            loss = F.mse_loss(guess, y)
            loss.requires_grad = True
            opt.zero_grad()
            loss.backward()
            opt.step()
        return self


torch.manual_seed(214)
x = torch.randn(100, 5)
y = x[:, 0].abs() + x[:, 1]
model = Regressor(5).fit(x, y)
print(f"error {F.l1_loss(model.predict(x), y):.3f}")
print("result", f"{sum(w.detach().double().abs().sum().item() for w in model.net.parameters()):.8f}")
