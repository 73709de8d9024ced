import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Series(Dataset):
    def __init__(self, values, length=12):
        self.values, self.length = values, length

    def __len__(self):
        return len(self.values) - 2 * self.length

    def __getitem__(self, i):
        return self.values[i:i + self.length], self.values[i + self.length:i + 2 * self.length]


class Forecaster(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(2, 10, batch_first=True, bidirectional=True)
        self.channels, self.time = nn.Linear(20, 2), nn.Linear(12, 12)

    def forward(self, past):
        level, spread = past.mean(1, keepdim=True), past.std(1, keepdim=True) + 1e-3
        h = self.channels(self.rnn((past - level) / spread)[0])
        return self.time(h.transpose(1, 2)).transpose(1, 2) * spread + level

    def training_step(self, batch, batch_idx):
        past, future = batch
        return F.mse_loss(self(past), future)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


L.seed_everything(33)
t = torch.arange(300.0)
values = torch.stack([torch.sin(t / 3), torch.cos(t / 5) + t / 200], 1) + 0.1 * torch.randn(300, 2)
model = Forecaster()
trainer = L.Trainer(max_steps=40, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(model, DataLoader(Series(values), batch_size=16, shuffle=True))
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
