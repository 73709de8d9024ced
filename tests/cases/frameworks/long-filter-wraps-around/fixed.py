import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


class LongConv(nn.Module):
    """A causal convolution as long as the sequence, by FFT."""

    def __init__(self, width, length):
        super().__init__()
        self.kernel = nn.Parameter(0.15 * torch.randn(width, length))
        self.gate = nn.Linear(width, width)

    def forward(self, x):
        length = x.size(1)
        size = 2 * length
        spectrum = torch.fft.rfft(x.transpose(1, 2), n=size) * torch.fft.rfft(self.kernel, n=size)
        y = torch.fft.irfft(spectrum, n=size)[..., :length]
        return x + y.transpose(1, 2) * torch.sigmoid(self.gate(x))


class GenomeModel(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Embedding(4, 12), LongConv(12, 24), nn.LayerNorm(12), nn.Linear(12, 4))

    def training_step(self, bases, batch_idx):
        return F.cross_entropy(self.net(bases[:, :-1]).transpose(1, 2), bases[:, 1:])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


L.seed_everything(56)
reads = torch.randint(4, (160, 5)).repeat(1, 5)
reads = torch.where(torch.rand(reads.shape) < 0.3, torch.randint_like(reads, 4), reads)
model = GenomeModel()
trainer = L.Trainer(max_epochs=3, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(model, DataLoader(reads, batch_size=10, shuffle=True))
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
