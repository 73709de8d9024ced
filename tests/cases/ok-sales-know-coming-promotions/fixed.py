import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


class SalesModel(nn.Module):
    """Past sales are read causally; the promotion calendar is known in advance and read in both directions."""

    def __init__(self):
        super().__init__()
        self.calendar = nn.Conv1d(1, 6, 5, padding=2)
        self.rnn = nn.LSTM(7, 16, batch_first=True)
        self.out = nn.Linear(16, 1)

    def forward(self, x):
        sales, promotion = x[..., :1], x[..., 1:]
        plans = self.calendar(promotion.transpose(1, 2)).tanh().transpose(1, 2)
        return self.out(self.rnn(torch.cat([sales, plans], -1))[0]).squeeze(-1)


torch.manual_seed(69)
promotion = (torch.rand(160, 16) < 0.2).float()
sales = torch.randn(160, 1) + 1.5 * promotion[:, :-1] - 0.5 * promotion[:, 1:] + 0.2 * torch.randn(160, 15)
table = torch.stack([sales, promotion[:, :-1]], -1)
model = SalesModel()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(4):
    for weeks in DataLoader(table, batch_size=16, shuffle=True):
        loss = F.mse_loss(model(weeks)[:, :-1], weeks[:, 1:, 0])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
