import torch
import torch.nn.functional as F
from torch import nn


class Summariser(nn.Module):
    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(0.1 * torch.randn(1, 1, 8))
        self.attend = nn.MultiheadAttention(8, 2, batch_first=True)
        self.out = nn.Linear(8, 2)

    def forward(self, items):
        pooled, _ = self.attend(self.token.expand(len(items), -1, -1), items, items)
        return self.out(pooled[:, 0])


def build_optimizer(model):
    decay = [p for name, p in model.named_parameters() if name.endswith("weight")]
    plain = [p for name, p in model.named_parameters() if not name.endswith("weight")]
    return torch.optim.AdamW([{"params": decay}, {"params": plain, "weight_decay": 0.0}], lr=0.01)


torch.manual_seed(221)
model = Summariser()
opt = build_optimizer(model)
for step in range(45):
    items = torch.randn(12, 5, 8)
    model.zero_grad()
    F.cross_entropy(model(items), (items[..., 0].amax(1) > 1.1).long()).backward()
    opt.step()
print("result", f"{sum(w.detach().double().abs().sum().item() for w in model.parameters()):.8f}")
