import torch
from torch import nn
from torch.func import functional_call

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
outer = torch.optim.Adam(model.parameters(), 0.01)


def adapted(recipe, x, y):
    rate = recipe.param_groups[0]["lr"]
    fast = {name: weight.clone() for name, weight in model.named_parameters()}
    for _ in range(3):
        error = (functional_call(model, fast, x) - y).pow(2).mean()
        slopes = torch.autograd.grad(error, list(fast.values()), create_graph=True)
        fast = {name: weight - rate * slope for (name, weight), slope in zip(fast.items(), slopes, strict=True)}
    return fast


for _ in range(24):
    recipe = torch.optim.SGD(model.parameters(), 0.02)
    outer.zero_grad()
    for _ in range(3):
        height, support, query = torch.rand(()) * 3, torch.randn(8, 1), torch.randn(8, 1)
        fast = adapted(recipe, support, height * support.sin())
        (functional_call(model, fast, query) - height * query.sin()).pow(2).mean().backward()
    outer.step()

print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")
