import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(160):
    loss = model(torch.randn(8, 4)).pow(2).mean() / 4
    loss.backward()
    if step % 4 == 3:
        optimizer.step()  # cause: stale-gradient

print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")
