import torch
from torch import nn
import torch.nn.functional as F


class LowRankUpdate(nn.Module):
    def __init__(self, frozen, rank=2):
        super().__init__()
        self.frozen = frozen.requires_grad_(False)
        self.down = nn.Parameter(torch.randn(rank, frozen.in_features) * 0.1)
        self.up = nn.Parameter(torch.zeros(frozen.out_features, rank))

    def forward(self, x):
        update = x @ self.down.T @ self.up.T
        return self.frozen(x) + update


class DialectTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = LowRankUpdate(nn.Linear(16, 6))
        self.head = nn.Linear(6, 3)

    def forward(self, x):
        return self.head(torch.tanh(self.encoder(x)))


torch.manual_seed(47)
tagger = DialectTagger()
trainable = [p for p in tagger.parameters() if p.requires_grad]
optimizer = torch.optim.AdamW(trainable, lr=0.02)

for step in range(1, 121):
    sentences = torch.randn(32, 16)
    loss = F.cross_entropy(tagger(sentences), sentences[:, :3].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 40 == 0:
        print(f"step {step}: {loss.item():.3f}")

print(f"result {sum(p.double().abs().sum().item() for p in trainable):.8f}")
