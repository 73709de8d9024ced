import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FRAMES = 4


class TemporalShift(nn.Module):
    """Moves a quarter of the channels one frame on and a quarter one frame back."""

    def forward(self, x):
        clips = x.view(-1, FRAMES, *x.shape[1:])
        fold = clips.size(2) // 4
        out = torch.zeros_like(clips)
        out[:, :-1, :fold] = clips[:, 1:, :fold]
        out[:, 1:, fold:2 * fold] = clips[:, :-1, fold:2 * fold]
        out[:, :, 2 * fold:] = clips[:, :, 2 * fold:]
        return out.view_as(x)


torch.manual_seed(27)
direction = torch.randint(2, (96,))
stills = torch.randn(96, 1, 6, 6)
videos = torch.stack([torch.stack([s.roll(t if d else -t, -1) for t in range(FRAMES)]) for s, d in zip(stills, direction)])
backbone = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), TemporalShift(), nn.Conv2d(8, 8, 3), nn.ReLU(),
                         nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2))
optimizer = torch.optim.Adam(backbone.parameters(), lr=0.01)
for epoch in range(4):
    for clips, label in DataLoader(TensorDataset(videos, direction), batch_size=8, shuffle=True):
        per_frame = backbone(clips.flatten(0, 1))
        loss = F.cross_entropy(per_frame.view(-1, FRAMES, 2).mean(1), label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in backbone.parameters()))
