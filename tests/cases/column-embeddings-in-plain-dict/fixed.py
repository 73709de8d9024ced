import torch
import torch.nn.functional as F
from torch import nn

COLUMNS = {"city": 7, "plan": 3, "device": 5}


class Churn(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleDict({name: nn.Embedding(n, 4) for name, n in COLUMNS.items()})
        self.mlp = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, row):
        return self.mlp(torch.cat([self.tables[name](row[name]) for name in COLUMNS], 1))[:, 0]


torch.manual_seed(121)
model = Churn()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(50):
    row = {name: torch.randint(n, (32,)) for name, n in COLUMNS.items()}
    left = ((row["city"] + row["plan"]) % 2).float()
    opt.zero_grad()
    F.binary_cross_entropy_with_logits(model(row), left).backward()
    opt.step()
weights = [*model.mlp.parameters(), *(t.weight for t in model.tables.values())]
print("result", round(sum(w.detach().double().square().sum().item() for w in weights), 8))
