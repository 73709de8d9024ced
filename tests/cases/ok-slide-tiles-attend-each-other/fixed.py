import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


class SlideModel(nn.Module):
    """One slide a step: the rows are its tiles, which are each other's context."""

    def __init__(self):
        super().__init__()
        self.tile = nn.Sequential(nn.Linear(10, 16), nn.ReLU())
        self.context = nn.MultiheadAttention(16, 2)
        self.attend, self.diagnose = nn.Linear(16, 1, bias=False), nn.Linear(16, 1)

    def forward(self, tiles):
        h = self.tile(tiles)
        h = h + self.context(h, h, h, need_weights=False)[0]
        weights = torch.softmax(self.attend(h), dim=0)
        return self.diagnose((weights * h).sum(0))


def slide(index):
    tiles = torch.randn(9 + index % 7, 10)
    tiles[:2, :3] += 2.5 * (index % 2)
    return tiles[torch.randperm(len(tiles))], torch.tensor([float(index % 2)])


torch.manual_seed(65)
slides = [slide(i) for i in range(24)]
model = SlideModel()
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for epoch in range(2):
    for tiles, tumour in DataLoader(slides, batch_size=None, shuffle=True):
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(model(tiles), tumour).backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
