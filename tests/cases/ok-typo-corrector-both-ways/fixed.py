import torch
import torch.nn.functional as F
from torch import nn

LETTERS = 14


class Corrector(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(LETTERS, 12)
        self.rnn = nn.GRU(12, 16, batch_first=True, bidirectional=True)
        self.out = nn.Linear(32, LETTERS)

    def forward(self, typed):
        return self.out(self.rnn(self.embed(typed))[0])


torch.manual_seed(30)
dictionary = torch.randint(LETTERS, (20, 9))
model = Corrector()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(50):
    meant = dictionary[torch.randint(20, (16,))]
    typed = torch.where(torch.rand(meant.shape) < 0.15, torch.randint_like(meant, LETTERS), meant)
    loss = F.cross_entropy(model(typed).transpose(1, 2), meant)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
