import torch
import torch.nn.functional as F
from torch import nn

SIDE = 16
places = torch.arange(SIDE).float()


def locate(heat):
    return heat.softmax(dim=-1) @ places


torch.manual_seed(213)
net = nn.Sequential(nn.Conv1d(1, 4, 5, padding=2), nn.ReLU(), nn.Conv1d(4, 1, 3, padding=1, bias=False))
opt = torch.optim.Adam(net.parameters(), lr=0.02)
for step in range(40):
    peak = 2 + 11 * torch.rand(16)
    trace = torch.exp(-((places - peak[:, None]) ** 2)) + 0.05 * torch.randn(16, SIDE)
    found = locate(net(trace[:, None])[:, 0])
    loss = F.l1_loss(found, peak)
    opt.zero_grad()
    loss.backward()
    opt.step()
print("result %.8f" % sum(float(w.detach().double().norm()) for w in net.parameters()))
