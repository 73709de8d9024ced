import torch
from torch import nn
from torch.nn import functional as F

from layers import SwitchFeedForward

vocab, context, d_model = 30, 12, 24
batch_size, max_iters, aux_weight = 16, 25, 1e-2
torch.manual_seed(1337)
corpus = (torch.arange(4000) * 7 + torch.randint(2, (4000,))) % vocab


def get_batch():
    ix = torch.randint(len(corpus) - context - 1, (batch_size, 1)) + torch.arange(context)
    return corpus[ix], corpus[ix + 1]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln1, self.ln2 = nn.LayerNorm(d_model), nn.LayerNorm(d_model)
        self.qkv = nn.Linear(d_model, 3 * d_model, bias=False)
        self.proj = nn.Linear(d_model, d_model)
        self.ffn = SwitchFeedForward(d_model, 3)

    def forward(self, x):
        q, k, v = (t.unflatten(-1, (2, -1)).transpose(1, 2) for t in self.qkv(self.ln1(x)).chunk(3, -1))
        x = x + self.proj(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.ffn(self.ln2(x))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.wte = nn.Embedding(vocab, d_model)
        self.wpe = nn.Parameter(torch.zeros(context, d_model))
        self.blocks = nn.Sequential(Block(), Block())
        self.lm_head = nn.Linear(d_model, vocab, bias=False)
        self.wte.weight = self.lm_head.weight

    def forward(self, idx, targets):
        logits = self.lm_head(self.blocks(self.wte(idx) + self.wpe))
        nll = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
        balance = torch.stack([b.ffn.aux for b in self.blocks]).mean()
        return logits, nll + aux_weight * balance


model = GPT()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, betas=(0.9, 0.95))
for it in range(max_iters):
    _, loss = model(*get_batch())
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad(set_to_none=True)
    if it % 5 == 0:
        print(f"iter {it}: loss {loss.item():.4f}")
