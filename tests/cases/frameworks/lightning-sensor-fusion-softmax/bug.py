import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class MaskedSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, scores, present):
        weights = scores.masked_fill(~present, float("-inf")).softmax(-1)
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(ctx, grad):  # cause: wrong-backward
        (weights,) = ctx.saved_tensors
        return grad * weights * (1 - weights), None  # cause: wrong-backward


class Fusion(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(3, 16), nn.Tanh())
        self.trust, self.head = nn.Linear(16, 1, bias=False), nn.Linear(16, 1)

    def forward(self, readings, present):
        h = self.encode(readings)
        weights = MaskedSoftmax.apply(self.trust(h).squeeze(-1), present)  # cause: wrong-backward
        return self.head(torch.einsum("bs,bsd->bd", weights, h)).squeeze(-1)

    def training_step(self, batch, batch_idx):
        readings, present, truth = batch
        return F.l1_loss(self(readings, present), truth)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


L.seed_everything(19)
truth, noise = torch.randn(160), torch.rand(160, 5)
readings = torch.stack([truth[:, None] + noise * torch.randn(160, 5), noise, torch.rand(160, 5)], -1)
present = torch.rand(160, 5) < 0.8
present[:, 0] = True
model = Fusion()
trainer = L.Trainer(max_epochs=4, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(model, DataLoader(TensorDataset(readings, present, truth), batch_size=16, shuffle=True))
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
