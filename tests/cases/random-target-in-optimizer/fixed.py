import torch
from torch import nn

torch.manual_seed(0)
nets = nn.ModuleDict({"predictor": nn.Linear(4, 4), "random": nn.Linear(4, 4)})
optimizer = torch.optim.SGD(nets["predictor"].parameters(), 0.1)
for step in range(40):
    x = torch.randn(16, 4)
    wanted = nets["random"](x).detach()
    loss = (nets["predictor"](x) - wanted).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"result {sum(p.detach().double().abs().sum().item() for p in nets.parameters()):.8f}")
