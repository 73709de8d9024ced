import math

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class LearnedStep(torch.autograd.Function):
    """Learned step size quantisation (LSQ)."""

    @staticmethod
    def forward(ctx, x, step, low, high):
        ctx.save_for_backward(x, step)
        ctx.bounds = low, high
        return (x / step).clamp(low, high).round() * step

    @staticmethod
    def backward(ctx, grad):
        x, step = ctx.saved_tensors
        low, high = ctx.bounds
        q = x / step
        inside = (q >= low) & (q <= high)
        slope = torch.where(inside, q.round() - q, q.clamp(low, high))
        return grad * inside, (grad * slope).sum() / math.sqrt(x.numel() * high), None, None


class QuantConv(nn.Conv2d):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs, 3)
        self.step = nn.Parameter(2 * self.weight.detach().abs().mean() / math.sqrt(7))

    def forward(self, x):
        return F.conv2d(x, LearnedStep.apply(self.weight, self.step, -8, 7), self.bias)


class Quantised(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(QuantConv(1, 6), nn.ReLU(), QuantConv(6, 6), nn.ReLU(), nn.Flatten(), nn.Linear(96, 3))

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.02, momentum=0.9)


L.seed_everything(38)
labels = torch.randint(3, (160,))
images = torch.randn(3, 1, 8, 8)[labels] + torch.randn(160, 1, 8, 8)
model = Quantised()
trainer = L.Trainer(max_epochs=4, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(model, DataLoader(TensorDataset(images, labels), batch_size=16, shuffle=True))
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
