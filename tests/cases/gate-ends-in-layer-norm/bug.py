import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(47)


class GatedFusion(nn.Module):
    def __init__(self, d=16):
        super().__init__()
        self.audio, self.text = nn.Linear(10, d), nn.Linear(12, d)
        self.gate = nn.Sequential(
            nn.Linear(2 * d, 8),
            nn.Tanh(),
            nn.Linear(8, 1),
            nn.LayerNorm(1),  # cause: zero-gradient
            nn.Sigmoid(),
        )
        self.classifier = nn.Linear(d, 3)

    def forward(self, audio, text):
        a, t = self.audio(audio).tanh(), self.text(text).tanh()
        g = self.gate(torch.cat([a, t], -1))  # cause: zero-gradient
        return self.classifier(g * a + (1 - g) * t)


emotion = torch.randint(3, (240,))
audio = torch.randn(3, 10)[emotion] + 1.5 * torch.randn(240, 10)
text = torch.randn(3, 12)[emotion] + 1.5 * torch.randn(240, 12)
model = GatedFusion()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for epoch in range(6):
    for a, t, y in DataLoader(TensorDataset(audio, text, emotion), batch_size=24, shuffle=True):
        optimizer.zero_grad()
        F.cross_entropy(model(a, t), y).backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
