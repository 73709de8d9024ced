import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class MishFunction(torch.autograd.Function):
    """Mish that stores only its input."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * torch.tanh(F.softplus(x))

    @staticmethod
    def backward(ctx, grad_output):  # cause: wrong-backward
        (x,) = ctx.saved_tensors
        t = torch.tanh(F.softplus(x))
        return grad_output * (t + x * torch.sigmoid(x) * (1 - t))  # cause: wrong-backward


class Mish(nn.Module):
    def forward(self, x):
        return MishFunction.apply(x)  # cause: wrong-backward


torch.manual_seed(15)
labels = torch.randint(4, (160,))
images = torch.randn(4, 1, 8, 8)[labels] + 1.5 * torch.randn(160, 1, 8, 8)
model = nn.Sequential(nn.Conv2d(1, 6, 3, bias=False), nn.BatchNorm2d(6), Mish(), nn.Flatten(), nn.Linear(216, 16), Mish(), nn.Linear(16, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
for epoch in range(4):
    for x, y in DataLoader(TensorDataset(images, labels), batch_size=16, shuffle=True):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
