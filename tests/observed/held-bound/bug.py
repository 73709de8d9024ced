import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
history = []
record = history.append
for step in range(80):
    x = torch.randn(16, 4)
    loss = F.mse_loss(net(x), x[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
    record(loss)  # cause: held-graph
print("result", sum(p.detach().double().sum().item() for p in net.parameters()))
