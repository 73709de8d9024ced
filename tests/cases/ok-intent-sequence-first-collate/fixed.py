import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


class IntentModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(31, 16, padding_idx=0)
        self.position = nn.Parameter(0.1 * torch.randn(12, 1, 16))
        self.encoder = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1)
        self.head = nn.Linear(16, 3)

    def forward(self, tokens):  # (length, batch)
        real = tokens != 0
        h = self.encoder(self.embed(tokens) + self.position[:len(tokens)], src_key_padding_mask=~real.t())
        return self.head((h * real.unsqueeze(-1)).sum(0) / real.sum(0).unsqueeze(-1))


def collate(items):
    return nn.utils.rnn.pad_sequence([t for t, _ in items]), torch.tensor([c for _, c in items])


torch.manual_seed(23)
data = [(torch.randint(1 + 5 * (i % 3), 21 + 5 * (i % 3), (12 - i % 5,)), i % 3) for i in range(180)]
model = IntentModel()
optimizer = torch.optim.Adam(model.parameters(), lr=4e-3)
for epoch in range(3):
    for tokens, intent in DataLoader(data, batch_size=12, shuffle=True, collate_fn=collate):
        loss = F.cross_entropy(model(tokens), intent)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
