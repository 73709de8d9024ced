import torch
import torch.nn.functional as F
from torch import nn

BLOCK, VOCAB, WIDTH = 12, 17, 24


class Head(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.key, self.query, self.value = (nn.Linear(WIDTH, size, bias=False) for _ in range(3))
        self.register_buffer("tril", torch.tril(torch.ones(BLOCK, BLOCK)))

    def forward(self, x):
        t = x.size(1)
        k, q = self.key(x), self.query(x)
        wei = q @ k.transpose(-2, -1) * k.size(-1) ** -0.5
        wei = wei.masked_fill(self.tril[:t, :t] == 0, float("-inf"))
        wei = F.softmax(wei, dim=-1)
        return wei @ self.value(x)


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.tok, self.pos = nn.Embedding(VOCAB, WIDTH), nn.Embedding(BLOCK, WIDTH)
        self.heads = nn.ModuleList(Head(WIDTH // 2) for _ in range(2))
        self.ln = nn.LayerNorm(WIDTH)
        self.ff = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 48), nn.ReLU(), nn.Linear(48, WIDTH))
        self.lm_head = nn.Linear(WIDTH, VOCAB)

    def forward(self, idx, targets=None):
        x = self.tok(idx) + self.pos(torch.arange(idx.size(1)))
        x = x + torch.cat([head(self.ln(x)) for head in self.heads], -1)
        logits = self.lm_head(x + self.ff(x))
        loss = None if targets is None else F.cross_entropy(logits.view(-1, VOCAB), targets.view(-1))
        return logits, loss


def get_batch():
    starts = torch.randint(len(corpus) - BLOCK, (8,))
    return torch.stack([corpus[i:i + BLOCK] for i in starts]), torch.stack([corpus[i + 1:i + BLOCK + 1] for i in starts])


torch.manual_seed(10)
corpus = torch.randint(1, 4, (3000,)).cumsum(0) % VOCAB
model = GPT()
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
for it in range(50):
    _, loss = model(*get_batch())
    optimizer.zero_grad(set_to_none=True)
    loss.backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
