import torch
import torch.nn.functional as F
from torch import nn


class MaskedMatmul(torch.autograd.Function):
    @staticmethod
    def forward(x, weight, bias, mask):
        return x @ (weight * mask).t() + bias

    @staticmethod
    def setup_context(ctx, inputs, output):
        x, weight, _, mask = inputs
        ctx.save_for_backward(x, weight, mask)

    @staticmethod
    def backward(ctx, grad):
        x, weight, mask = ctx.saved_tensors
        grad_x = grad @ (weight * mask)
        grad_weight = (grad.t() @ x) * mask
        return grad_x, grad_weight, grad.sum(0), None


class PrunedLinear(nn.Linear):
    def __init__(self, width, density=0.5):
        super().__init__(width, width)
        self.register_buffer("mask", (torch.rand(width, width) < density).float())

    def forward(self, x):
        return MaskedMatmul.apply(x, self.weight, self.bias, self.mask)


def main():
    torch.manual_seed(16)
    x = torch.rand(128, 3) * 2 - 1
    y = (torch.sin(3 * x[:, 0]) + x[:, 1] * x[:, 2]).unsqueeze(1)
    model = nn.Sequential(nn.Linear(3, 20), nn.Tanh(), PrunedLinear(20), nn.Tanh(), PrunedLinear(20), nn.Tanh(), nn.Linear(20, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(50):
        optimizer.zero_grad()
        loss = F.smooth_l1_loss(model(x), y)
        loss.backward()
        optimizer.step()
    print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))


if __name__ == "__main__":
    main()
