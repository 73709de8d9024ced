import torch
from torch import nn


class BiLM(nn.Module):
    def __init__(self, words=18):
        super().__init__()
        self.embed = nn.Embedding(words, 12)
        self.rnn = nn.LSTM(12, 16, batch_first=True, bidirectional=True)
        self.out = nn.Linear(16, words)

    def forward(self, tokens):
        rightward, leftward = self.rnn(self.embed(tokens))[0].chunk(2, -1)
        return self.out(rightward[:, :-1]), self.out(leftward[:, 1:])


torch.manual_seed(70)
model = BiLM()
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(45):
    tokens = (torch.randint(18, (10, 1)) + torch.randint(1, 3, (10, 12)).cumsum(1)) % 18
    following, preceding = model(tokens)
    loss = criterion(following.transpose(1, 2), tokens[:, 1:]) + criterion(preceding.transpose(1, 2), tokens[:, :-1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
