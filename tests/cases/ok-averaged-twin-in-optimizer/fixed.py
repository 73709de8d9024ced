import torch
from torch import nn

torch.manual_seed(0)
class Twins(nn.Module):
    def __init__(self):
        super().__init__()
        self.online, self.slow = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, first, second):
        with torch.no_grad():
            goal = self.slow(second)
        return (self.online(first) - goal).pow(2).mean()


model = Twins()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(40):
    x = torch.randn(16, 4)
    loss = model(x, x + 0.1 * torch.randn(16, 4))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    for mine, theirs in zip(model.slow.parameters(), model.online.parameters()):
        mine.data = 0.99 * mine.data + 0.01 * theirs.data

print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")
