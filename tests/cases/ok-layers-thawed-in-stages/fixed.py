import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(145)
layers = [nn.Linear(6, 12), nn.Linear(12, 12), nn.Linear(12, 3)]
net = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2]).requires_grad_(False)
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for step in range(90):
    if step % 30 == 0:
        layers.pop().requires_grad_(True)
    x = torch.randn(16, 6)
    opt.zero_grad()
    F.cross_entropy(net(x), x[:, 3:].argmax(1)).backward()
    opt.step()
print("result %.8f" % sum(float(w.detach().double().norm()) for w in net.parameters()))
