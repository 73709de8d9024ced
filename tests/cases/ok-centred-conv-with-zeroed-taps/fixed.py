import torch
import torch.nn.functional as F
from torch import nn


class PastOnlyConv(nn.Conv1d):
    """A centred convolution whose taps from the centre on are zeroed."""

    def __init__(self, inputs, outputs, size, see_present):
        super().__init__(inputs, outputs, size, padding=size // 2)
        self.register_buffer("taps", (torch.arange(size) < size // 2 + see_present).float())

    def forward(self, x):
        return F.conv1d(x, self.weight * self.taps, self.bias, padding=self.padding)


torch.manual_seed(34)
motifs = (torch.rand(6, 5, 4) < 0.35).float()
model = nn.Sequential(PastOnlyConv(5, 16, 9, False), nn.ReLU(), PastOnlyConv(16, 16, 5, True), nn.ReLU(), nn.Conv1d(16, 5, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(45):
    drums = motifs[torch.randint(6, (12,))].repeat(1, 1, 4)
    drums = torch.where(torch.rand_like(drums) < 0.05, 1 - drums, drums)
    loss = F.binary_cross_entropy_with_logits(model(drums), drums)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
