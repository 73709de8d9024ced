import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)


def token_data(n, length=10, vocab=24):
    start, stride = torch.randint(vocab, (n, 1)), torch.randint(1, 4, (n, 1))
    return (start + stride * torch.arange(length)) % vocab


def make_loader(*tensors, batch_size=32, shuffle=True):
    return DataLoader(TensorDataset(*tensors), batch_size=batch_size, shuffle=shuffle)


class Attention(nn.Module):
    def __init__(self, width, p=0.3):
        super().__init__()
        self.qkv, self.proj, self.p = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width), p

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=self.p if self.training else 0.0, is_causal=True)
        return x + self.proj(mixed.transpose(1, 2).flatten(2))


def nll(ids):
    return F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())


model = nn.Sequential(nn.Embedding(24, 16), Attention(16), nn.LayerNorm(16), nn.Linear(16, 24))
opt = torch.optim.AdamW(model.parameters(), 5e-3)
train, valid = make_loader(token_data(320)), make_loader(token_data(96), shuffle=False)
for epoch in range(5):
    model.train()
    for (ids,) in train:
        opt.zero_grad()
        nll(ids).backward()
        opt.step()
    model.eval()
    with torch.inference_mode():
        print("perplexity", np.exp(np.mean([nll(ids).item() for (ids,) in valid])))
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
