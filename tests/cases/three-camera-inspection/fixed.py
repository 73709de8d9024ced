import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Inspector(nn.Module):
    """Grades a part from the pictures of three cameras, with one shared encoder."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(1, 6, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(54, 16), nn.ReLU())
        self.grade = nn.Linear(16, 1)

    def forward(self, top, left, right):
        size = top.size(0)
        features = self.encoder(torch.cat([top, left, right]))
        pooled = features.view(3, size, -1).mean(0)
        return self.grade(pooled)


def make_parts(count):
    broken = torch.randint(2, (count, 1)).float()
    views = torch.randn(3, count, 1, 8, 8)
    views[..., 3:5, :] += broken.view(1, count, 1, 1, 1)
    return TensorDataset(*views, broken)


torch.manual_seed(4)
train, held_out = make_parts(140), make_parts(30)
model = Inspector()
criterion = nn.BCEWithLogitsLoss()
optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-3)
for epoch in range(3):
    model.train()
    for top, left, right, broken in DataLoader(train, batch_size=10, shuffle=True):
        optimizer.zero_grad()
        criterion(model(top, left, right), broken).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        *views, broken = held_out.tensors
        print("accuracy", ((model(*views) > 0) == broken.bool()).float().mean().item())
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
