import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(2)
# Temperature, rainfall and humidity of each district.
weather = torch.rand(96, 3) * torch.tensor([30.0, 90.0, 60.0]) + 20
harvest = weather @ torch.tensor([[0.4], [0.8], [-0.2]]) + torch.randn(96, 1)
loader = DataLoader(TensorDataset(weather, harvest), batch_size=16, shuffle=True)

w = nn.Parameter(0.1 * torch.randn(3, 1))
b = nn.Parameter(torch.zeros(1))
learning_rate = 2e-4  # cause: nan-loss


def mse(predicted, actual):
    return ((predicted - actual) ** 2).mean()  # cause: nan-loss


def sgd(params, lr):
    with torch.no_grad():
        for p in params:
            p -= lr * p.grad  # cause: nan-loss
            p.grad.zero_()


for epoch in range(40):
    for x, y in loader:
        loss = mse(x @ w + b, y)
        loss.backward()
        sgd([w, b], learning_rate)  # cause: nan-loss
    if epoch % 10 == 0:
        print(f"epoch {epoch}: {loss.item():.4g}")

print(f"result {sum(p.detach().double().abs().sum().item() for p in (w, b)):.8f}")
