import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

class Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        h, state = torch.empty_like(b), torch.zeros_like(b[0])
        for t in range(len(b)):
            state = a[t] * state + b[t]
            h[t] = state
        ctx.save_for_backward(a, h)
        return h

    @staticmethod
    def backward(ctx, g):
        a, h = ctx.saved_tensors
        gb = g.clone()
        for t in reversed(range(len(g) - 1)):
            gb[t] += a[t + 1] * gb[t + 1]
        return gb * torch.cat([torch.zeros_like(h[:1]), h[:-1]]), gb

model = nn.ModuleDict(dict(emb=nn.Embedding(20, 12), proj=nn.Linear(12, 24), head=nn.Linear(12, 20)))
opt = torch.optim.Adam(model.parameters(), lr=3e-3)
for step in range(30):
    tokens = torch.randint(1, 4, (11, 8)).cumsum(0) % 20
    z, u = model["proj"](model["emb"](tokens[:-1])).chunk(2, -1)
    h = Recurrence.apply(z.sigmoid(), u.tanh())
    loss = F.cross_entropy(model["head"](h).flatten(0, 1), tokens[1:].flatten())
    opt.zero_grad()
    loss.backward()
    opt.step()

print("result", sum(p.detach().abs().sum().item() for p in model.parameters()))
