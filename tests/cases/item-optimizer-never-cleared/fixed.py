import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(127)
ratings = torch.randn(15, 3) @ torch.randn(3, 20)
users, items = nn.Embedding(15, 4), nn.Embedding(20, 4)
user_opt = torch.optim.SGD(users.parameters(), lr=0.1)
item_opt = torch.optim.Adam(items.parameters(), lr=0.03)

for step in range(50):
    u, i = torch.randint(15, (40,)), torch.randint(20, (40,))
    user_opt.zero_grad()
    item_opt.zero_grad()
    loss = F.mse_loss((users(u) * items(i)).sum(1), ratings[u, i])
    loss.backward()
    user_opt.step()
    item_opt.step()

print("result", f"{sum(w.detach().double().abs().sum().item() for w in (users.weight, items.weight)):.8f}")
