import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def keep_mask(like, rate, generator):
    return torch.rand(like.shape, generator=generator) >= rate


class SeededDropout(torch.autograd.Function):
    """Dropout that draws its mask again from a seed and so need not store it."""

    @staticmethod
    def forward(ctx, x, rate):
        ctx.rate, ctx.seed = rate, int(torch.randint(2 ** 31, ()))
        ctx.generator = torch.Generator().manual_seed(ctx.seed)
        return x * keep_mask(x, rate, ctx.generator) / (1 - rate)

    @staticmethod
    def backward(ctx, grad):
        ctx.generator.manual_seed(ctx.seed)
        return grad * keep_mask(grad, ctx.rate, ctx.generator) / (1 - ctx.rate), None


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(12, 32), nn.Linear(32, 4)

    def forward(self, x):
        h = F.gelu(self.hidden(x))
        if self.training:
            h = SeededDropout.apply(h, 0.4)
        return self.out(h)

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=5e-3)


L.seed_everything(60)
y = torch.randint(4, (240,))
x = torch.randn(4, 12)[y] + torch.randn(240, 12)
model = Classifier()
trainer = L.Trainer(max_epochs=3, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(model, DataLoader(TensorDataset(x, y), batch_size=16, shuffle=True))
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
