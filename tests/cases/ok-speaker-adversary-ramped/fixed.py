import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return grad.neg() * ctx.strength, None


torch.manual_seed(36)
word, speaker = torch.randint(4, (240,)), torch.randint(3, (240,))
audio = torch.randn(4, 14)[word] + torch.randn(3, 14)[speaker] + torch.randn(240, 14)
nets = nn.ModuleDict({"body": nn.Sequential(nn.Linear(14, 20), nn.ReLU()), "word": nn.Linear(20, 4), "speaker": nn.Linear(20, 3)})
optimizer = torch.optim.SGD(nets.parameters(), lr=0.03, momentum=0.9)
loader = DataLoader(TensorDataset(audio, word, speaker), batch_size=20, shuffle=True)
step = 0
for epoch in range(4):
    for x, w, s in loader:
        strength = 2 / (1 + math.exp(-10 * step / 48)) - 1
        h = nets["body"](x)
        loss = F.cross_entropy(nets["word"](h), w) + F.cross_entropy(nets["speaker"](Reverse.apply(h, strength)), s)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
print("result", sum(p.detach().double().abs().sum().item() for p in nets.parameters()))
