import torch
import torch.nn.functional as F
from torch import nn


class CausalLinearAttention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width, bias=False)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        q = q.softmax(-1)
        # The maximum over the whole sequence only guards exp(); it cancels in the quotient.
        k = (k - k.amax(dim=(1, 2), keepdim=True)).exp()
        memory = torch.einsum("btk,btv->btkv", k, v).cumsum(1)
        return x + torch.einsum("btk,btkv->btv", q, memory) / (q * k.cumsum(1)).sum(-1, keepdim=True)


torch.manual_seed(73)
model = nn.Sequential(nn.Embedding(14, 12), nn.LayerNorm(12), CausalLinearAttention(12), nn.Linear(12, 24), nn.GELU(), nn.Linear(24, 14))
optimizer = torch.optim.AdamW(model.parameters(), lr=8e-3)
for step in range(45):
    tokens = (torch.randint(14, (10, 1)) + torch.randint(1, 4, (10, 13)).cumsum(1)) % 14
    loss = F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
