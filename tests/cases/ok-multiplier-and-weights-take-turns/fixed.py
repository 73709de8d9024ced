import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(251)
net = nn.Sequential(nn.Linear(5, 12), nn.Tanh(), nn.Linear(12, 1))
log_price = torch.zeros((), requires_grad=True)
net_opt = torch.optim.Adam(net.parameters(), lr=0.01)
price_opt = torch.optim.SGD([log_price], lr=0.1, maximize=True)
for step in range(50):
    x = torch.randn(32, 5)
    out = net(x)
    excess = out.square().mean() - 0.5
    loss = F.mse_loss(out, 2 * x[:, :1]) + log_price.exp().detach() * excess

    price_opt.zero_grad()
    (log_price * excess.item()).backward()
    price_opt.step()

    net_opt.zero_grad()
    loss.backward()
    net_opt.step()
print("result", f"{sum(w.detach().double().abs().sum().item() for w in [log_price, *net.parameters()]):.8f}")
