import torch
import torch.nn as nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(11)


def make_cells(n, size=12):
    yy, xx = torch.meshgrid(torch.arange(size), torch.arange(size), indexing="ij")
    images, masks = [], []
    for _ in range(n):
        cy, cx = torch.randint(2, size - 2, (2,))
        mask = ((yy - cy) ** 2 + (xx - cx) ** 2 <= 6).float()
        images.append((mask + 0.5 * torch.randn(size, size))[None])
        masks.append(mask)
    return torch.stack(images), torch.stack(masks)


class SoftDice(nn.Module):
    def __init__(self, smooth=1.0):
        super().__init__()
        self.smooth = smooth

    def forward(self, logits, mask):
        prob = torch.sigmoid(logits).squeeze(1)
        overlap = (prob * mask).sum(dim=(-2, -1))
        total = prob.sum(dim=(-2, -1)) + mask.sum(dim=(-2, -1))
        return 1 - ((2 * overlap + self.smooth) / (total + self.smooth)).mean()


net = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.GELU(), nn.Conv2d(8, 8, 3, padding=1), nn.GELU(),
                    nn.Conv2d(8, 1, 1))
images, masks = make_cells(80)
criterion = SoftDice()
optimizer = torch.optim.Adam(net.parameters(), 5e-3)
for epoch in range(6):
    for image, mask in DataLoader(TensorDataset(images, masks), batch_size=8, shuffle=True):
        optimizer.zero_grad()
        loss = criterion(net(image), mask)
        loss.backward()
        optimizer.step()
with torch.no_grad():
    pred = net(images)[:, 0] > 0
    print("IoU", ((pred & masks.bool()).sum() / (pred | masks.bool()).sum()).item())
print("result", sum(p.detach().double().abs().sum().item() for p in net.parameters()))
