import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch.nn.utils.rnn import pack_padded_sequence


class Readmission(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(5, 12, batch_first=True, bidirectional=True)
        self.out = nn.Linear(24, 1)

    def forward(self, visits, counts):
        """Returns the logits, longest history first, and that order."""
        counts, order = counts.sort(descending=True)
        _, (h, _) = self.rnn(pack_padded_sequence(visits[order], counts, batch_first=True))
        return self.out(h.transpose(0, 1).reshape(len(order), -1)).squeeze(1), order


torch.manual_seed(28)
counts = torch.randint(2, 9, (150,))
visits = torch.randn(150, 8, 5) * (torch.arange(8) < counts[:, None]).unsqueeze(-1)
returned = (visits[..., 0].sum(1) > 0).float()
model = Readmission()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(3):
    for x, n, y in DataLoader(TensorDataset(visits, counts, returned), batch_size=10, shuffle=True):
        logits, order = model(x, n)
        loss = F.binary_cross_entropy_with_logits(logits, y[order])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
