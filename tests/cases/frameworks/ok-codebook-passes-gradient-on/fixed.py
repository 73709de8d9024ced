import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


class NearestCode(torch.autograd.Function):
    @staticmethod
    def forward(ctx, z, codebook):
        index = torch.cdist(z, codebook).argmin(1)
        ctx.mark_non_differentiable(index)
        return codebook[index], index

    @staticmethod
    def backward(ctx, grad, _):
        return grad, None


class VQAutoencoder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(12, 20), nn.ReLU(), nn.Linear(20, 3))
        self.codes = nn.Embedding(24, 3)
        self.decoder = nn.Sequential(nn.Linear(3, 20), nn.ReLU(), nn.Linear(20, 12))
        nn.init.normal_(self.codes.weight, std=0.3)

    def training_step(self, x, batch_idx):
        z = self.encoder(x)
        quantised, index = NearestCode.apply(z, self.codes.weight.detach())
        chosen = self.codes(index)
        return F.mse_loss(self.decoder(quantised), x) + F.mse_loss(chosen, z.detach()) + 0.25 * F.mse_loss(z, chosen.detach())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=5e-3)


L.seed_everything(76)
patches = torch.randn(8, 12)[torch.randint(8, (240,))] + 0.2 * torch.randn(240, 12)
model = VQAutoencoder()
trainer = L.Trainer(max_epochs=4, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(model, DataLoader(patches, batch_size=24, shuffle=True))
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
