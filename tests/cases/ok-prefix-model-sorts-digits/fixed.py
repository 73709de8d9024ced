import torch
import torch.nn.functional as F
from torch import nn

PROMPT, SEP = 6, 10


class PrefixLM(nn.Module):
    def __init__(self, length):
        super().__init__()
        self.embed, self.position = nn.Embedding(11, 24), nn.Parameter(torch.randn(length, 24) * 0.3)
        self.blocks = nn.ModuleList(nn.TransformerEncoderLayer(24, 2, 48, dropout=0.0, batch_first=True) for _ in range(2))
        self.out = nn.Linear(24, 11)
        hidden = torch.ones(length, length, dtype=torch.bool).triu(1)
        hidden[:, :PROMPT] = False
        self.register_buffer("hidden", hidden)

    def forward(self, tokens):
        x = self.embed(tokens) + self.position
        for block in self.blocks:
            x = block(x, src_mask=self.hidden)
        return self.out(x)


torch.manual_seed(31)
model = PrefixLM(11)
optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3)
for step in range(40):
    digits = torch.randint(10, (16, PROMPT - 1))
    tokens = torch.cat([digits, torch.full((16, 1), SEP), digits.sort(1).values, torch.full((16, 1), SEP)], 1)
    losses = F.cross_entropy(model(tokens[:, :-1]).transpose(1, 2), tokens[:, 1:], reduction="none")
    answer = (torch.arange(11) >= PROMPT - 1).float().expand_as(losses)
    optimizer.zero_grad()
    ((losses * answer).sum() / answer.sum()).backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
