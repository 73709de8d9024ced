import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(131)
genes = torch.randn(120, 25)
trait = genes[:, 3:4] - 2 * genes[:, 11:12]
net = nn.Sequential(nn.Linear(25, 8), nn.ReLU(), nn.Linear(8, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.03)

for epoch in range(50):
    matrices = [w for name, w in net.named_parameters() if name.endswith("weight")]
    sparsity = sum(w.abs().sum() for w in matrices)
    loss = F.mse_loss(net(genes), trait) + 0.02 * sparsity
    opt.zero_grad()
    loss.backward()
    opt.step()

print("result %.8f" % sum(float(w.detach().double().norm()) for w in net.parameters()))
