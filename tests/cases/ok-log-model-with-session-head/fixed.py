import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

EVENTS = 15


class LogModel(nn.Module):
    """Predicts each next event from the past, and an incident from the whole session."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(EVENTS, 12)
        self.past = nn.GRU(12, 16, batch_first=True)
        self.whole = nn.MultiheadAttention(16, 2, batch_first=True)
        self.next_event, self.incident = nn.Linear(16, EVENTS), nn.Linear(16, 2)

    def forward(self, events):
        h, _ = self.past(self.embed(events))
        context, _ = self.whole(h, h, h, need_weights=False)
        return self.next_event(h), self.incident(context.mean(1))


torch.manual_seed(35)
sessions = torch.randint(1, 4, (180, 11)).cumsum(1) % EVENTS
incident = (sessions == 7).any(1).long()
model = LogModel()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(3):
    for events, label in DataLoader(TensorDataset(sessions, incident), batch_size=12, shuffle=True):
        following, verdict = model(events)
        loss = F.cross_entropy(following[:, :-1].flatten(0, 1), events[:, 1:].flatten()) + 0.5 * F.cross_entropy(verdict, label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
