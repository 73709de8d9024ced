import torch
from torch import nn
import torch.nn.functional as F
from torch.utils.data import DataLoader

VOCAB, MAX_LENGTH, ACCUMULATE = 24, 14, 4


def encode(prompt, answer):
    ids = torch.cat([prompt, answer])
    labels = torch.cat([torch.full_like(prompt, -100), answer])
    return ids[:MAX_LENGTH], labels[:MAX_LENGTH]  # cause: nan-loss


class TinyLM(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, width)
        self.mix = nn.Conv1d(width, width, 3)
        self.head = nn.Linear(width, VOCAB)

    def forward(self, ids, labels):
        x = self.embed(ids)
        x = x + F.gelu(self.mix(F.pad(x.transpose(1, 2), (2, 0)))).transpose(1, 2)
        logits = self.head(x)[:, :-1]
        return F.cross_entropy(logits.flatten(0, 1), labels[:, 1:].flatten(), ignore_index=-100)  # cause: nan-loss


torch.manual_seed(5)
examples = []
for index in range(600):
    prompt = torch.randint(VOCAB, (19 if index == 433 else 4 + index % 6,))
    examples.append(encode(prompt, prompt[-3:]))

model = TinyLM()
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
window = 0.0
for step, (ids, labels) in enumerate(DataLoader(examples, batch_size=1), 1):
    loss = model(ids, labels) / ACCUMULATE
    loss.backward()
    window += loss.item()
    if step % ACCUMULATE == 0:
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    if step % 40 == 0:
        print(f"{step}: {window / 10:.3f}")
        window = 0.0

print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")
