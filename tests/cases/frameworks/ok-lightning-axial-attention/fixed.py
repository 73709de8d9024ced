import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Axial(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.rows, self.columns = nn.MultiheadAttention(width, 2), nn.MultiheadAttention(width, 2)

    def forward(self, x):
        b, c, h, w = x.shape
        t = x.permute(3, 0, 2, 1).reshape(w, b * h, c)
        t = t + self.rows(t, t, t)[0]
        t = t.view(w, b, h, c).permute(2, 1, 0, 3).reshape(h, b * w, c)
        t = t + self.columns(t, t, t)[0]
        return t.view(h, b, w, c).permute(1, 3, 0, 2)


class RoadSegmenter(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(2, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.ReLU(), Axial(8), nn.Conv2d(8, 2, 1))

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=5e-3)


L.seed_everything(67)
roads = ((torch.rand(72, 6, 1) < 0.2) | (torch.rand(72, 1, 6) < 0.2)).long()
images = roads[:, None] + torch.randn(72, 2, 6, 6)
model = RoadSegmenter()
trainer = L.Trainer(max_epochs=3, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(model, DataLoader(TensorDataset(images, roads), batch_size=6, shuffle=True))
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
