from collections import defaultdict
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

spread = defaultdict(list)


def watch(name, module, args, output):
    spread[name].append(output.std().item())


torch.manual_seed(218)
net = nn.Sequential(nn.Linear(10, 20), nn.Tanh(), nn.Linear(20, 20), nn.Tanh(), nn.Linear(20, 2))
for name, module in net.named_children():
    if isinstance(module, nn.Tanh):
        module.register_forward_hook(partial(watch, name))

opt = torch.optim.Adam(net.parameters(), lr=5e-3)
for step in range(70):
    x = torch.randn(32, 10)
    F.cross_entropy(net(x), (x.norm(dim=1) > 3).long()).backward()
    opt.step()
    opt.zero_grad()

for name, values in spread.items():
    print(f"layer {name}: {values[0]:.3f} -> {values[-1]:.3f}")
print("result %.8f" % sum(float(w.detach().double().norm()) for w in net.parameters()))
