import torch
from torch import nn

TEXT = "the miller sold his flour at the market and the baker bought it for the morning bread. " * 12
ALPHABET = sorted(set(TEXT))


class CharModel(nn.Module):
    def __init__(self, hidden=24, bidirectional=True):  # cause: future-leak
        super().__init__()
        self.embed = nn.Embedding(len(ALPHABET), 12)
        self.rnn = nn.LSTM(12, hidden, bidirectional=bidirectional)  # cause: future-leak
        self.decode = nn.Linear(hidden * (2 if bidirectional else 1), len(ALPHABET))

    def forward(self, chars):
        out, _ = self.rnn(self.embed(chars))  # cause: future-leak
        return self.decode(out)


def batches(stream, length=14):
    for start in range(0, len(stream) - length, length):
        yield stream[start:start + length], stream[start + 1:start + length + 1].reshape(-1)


torch.manual_seed(9)
ids = torch.tensor([ALPHABET.index(c) for c in TEXT])
stream = ids[:len(ids) // 7 * 7].view(7, -1).t().contiguous()
model = CharModel()
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(4):
    for data, targets in batches(stream):
        optimizer.zero_grad()
        loss = criterion(model(data).view(-1, len(ALPHABET)), targets)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    print(f"perplexity {loss.exp().item():.2f}")
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
