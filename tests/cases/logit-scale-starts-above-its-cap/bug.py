import math

import torch
from torch import nn
import torch.nn.functional as F


class DualEncoder(nn.Module):
    def __init__(self, temperature=0.07):
        super().__init__()
        self.audio = nn.Linear(14, 8)
        self.text = nn.Linear(10, 8)
        self.logit_scale = nn.Parameter(torch.tensor(1 / temperature))  # cause: zero-gradient

    def forward(self, clips, captions):
        a = F.normalize(self.audio(clips), dim=-1)
        t = F.normalize(self.text(captions), dim=-1)
        scale = self.logit_scale.clamp(max=math.log(100)).exp()  # cause: zero-gradient
        return scale * a @ t.T


torch.manual_seed(12)
model = DualEncoder()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
to_audio, to_text = torch.randn(6, 14), torch.randn(6, 10)

for step in range(160):
    meaning = torch.randn(24, 6)
    logits = model(meaning @ to_audio + torch.randn(24, 14), meaning @ to_text)
    match = torch.arange(24)
    loss = (F.cross_entropy(logits, match) + F.cross_entropy(logits.T, match)) / 2
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")
