import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class MoE(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(8, 4, bias=False)
        self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(4))

    def forward(self, x):
        w, idx = self.router(x).softmax(-1).topk(1, -1)
        w = w / w.sum(-1, keepdim=True)
        out = torch.zeros_like(x)
        for e, expert in enumerate(self.experts):
            rows = (idx[:, 0] == e).nonzero()[:, 0]
            out.index_add_(0, rows, expert(x[rows]) * w[rows])
        return out


model = nn.Sequential(nn.Linear(8, 8), MoE(), nn.Linear(8, 1))
opt = torch.optim.AdamW(model.parameters(), 1e-2)
for _ in range(60):
    x = torch.randn(64, 8)
    loss = F.mse_loss(model(x), x[:, :1].abs())
    opt.zero_grad()
    loss.backward()
    opt.step()
print(model[1].router.weight.grad.norm(), model[2].weight.grad.norm())
