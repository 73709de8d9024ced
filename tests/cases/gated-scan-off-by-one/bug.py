import torch
import torch.nn.functional as F
from torch import nn


class Scan(torch.autograd.Function):
    """h[t] = a[t] * h[t - 1] + b[t]"""

    @staticmethod
    def forward(ctx, a, b):
        h, state = torch.empty_like(b), torch.zeros_like(b[:, 0])
        for t in range(b.size(1)):
            state = a[:, t] * state + b[:, t]
            h[:, t] = state
        ctx.save_for_backward(a, h)
        return h

    @staticmethod
    def backward(ctx, dh):  # cause: wrong-backward
        a, h = ctx.saved_tensors
        db, carry = torch.empty_like(h), torch.zeros_like(h[:, 0])
        for t in reversed(range(h.size(1))):
            db[:, t] = dh[:, t] + carry
            carry = a[:, t] * db[:, t]
        da = db * h  # cause: wrong-backward
        return da, db  # cause: wrong-backward


class MinGRU(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.value, self.out = nn.Linear(2, 16), nn.Linear(2, 16), nn.Linear(16, 1)

    def forward(self, x):
        z = self.gate(x).sigmoid()
        return self.out(Scan.apply(1 - z, z * self.value(x))[:, -1]).squeeze(1)  # cause: wrong-backward


torch.manual_seed(59)
model = MinGRU()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for step in range(50):
    values, flag = torch.randn(20, 8), F.one_hot(torch.randint(8, (20,)), 8).float()
    loss = F.mse_loss(model(torch.stack([values, flag], -1)), (values * flag).sum(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
