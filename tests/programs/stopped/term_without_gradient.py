import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(1, 32), nn.ReLU(), nn.Linear(32, 1))
opt = torch.optim.Adam(net.parameters(), 3e-3)
for _ in range(100):
    x = torch.rand(64, 1, requires_grad=True)
    (u_x,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)
    (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
    pde = ((u_xx + 9.87 * torch.sin(3.14 * x.detach())) ** 2).mean()
    bc = (net(torch.tensor([[0.0], [1.0]])) ** 2).mean()
    loss = pde + bc
    opt.zero_grad()
    loss.backward()
    opt.step()
