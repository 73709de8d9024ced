import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class CompressedLinear(torch.autograd.Function):
    """Saves its input as int8 to spare memory; the weight's gradient carries the rounding error."""

    @staticmethod
    def forward(ctx, x, weight, bias):
        scale = x.abs().amax(1, keepdim=True).clamp_min(1e-8) / 127
        ctx.save_for_backward((x / scale).round().to(torch.int8), scale, weight)
        return torch.addmm(bias, x, weight.t())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        codes, scale, weight = ctx.saved_tensors
        grad_x = grad @ weight if ctx.needs_input_grad[0] else None
        return grad_x, grad.t() @ (codes * scale), grad.sum(0)


class Linear8(nn.Linear):
    def forward(self, x):
        return CompressedLinear.apply(x, self.weight, self.bias)


torch.manual_seed(79)
y = torch.randint(5, (200,))
x = torch.randn(5, 18)[y] + 1.5 * torch.randn(200, 18)
model = nn.Sequential(Linear8(18, 24), nn.SiLU(), Linear8(24, 24), nn.SiLU(), Linear8(24, 5))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for epoch in range(4):
    for rows, labels in DataLoader(TensorDataset(x, y), batch_size=20, shuffle=True):
        optimizer.zero_grad()
        F.cross_entropy(model(rows), labels).backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
