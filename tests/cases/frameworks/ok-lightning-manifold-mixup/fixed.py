import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), nn.MaxPool2d(2))
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(54, 24), nn.ReLU(), nn.Linear(24, 4))
        self.beta = torch.distributions.Beta(2.0, 2.0)

    def forward(self, x, partner=None, lam=1.0):
        h = self.stem(x)
        if partner is not None:
            h = lam * h + (1 - lam) * h[partner]
        return self.head(h)

    def training_step(self, batch, batch_idx):
        x, y = batch
        lam, partner = self.beta.sample().item(), torch.randperm(len(x))
        logits = self(x, partner, lam)
        return lam * F.cross_entropy(logits, y) + (1 - lam) * F.cross_entropy(logits, y[partner])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05, momentum=0.9)


L.seed_everything(24)
labels = torch.randint(4, (160,))
images = torch.randn(4, 3, 8, 8)[labels] + torch.randn(160, 3, 8, 8)
model = Classifier()
trainer = L.Trainer(max_epochs=4, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(model, DataLoader(TensorDataset(images, labels), batch_size=16, shuffle=True))
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
