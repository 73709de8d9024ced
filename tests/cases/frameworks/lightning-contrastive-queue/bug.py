"""Contrastive pre-training with a queue of earlier embeddings as extra negatives."""
from collections import deque

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class QueueContrast(L.LightningModule):
    def __init__(self, dim=12, temperature=0.2, queue_batches=4, warmup_steps=6):
        super().__init__()
        self.temperature, self.warmup_steps = temperature, warmup_steps
        self.encoder = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, dim))
        self.queue = deque(maxlen=queue_batches)

    def forward(self, x):
        return F.normalize(self.encoder(x), dim=-1)

    @staticmethod
    def augment(x):
        return x * (torch.rand_like(x) > 0.15) + 0.1 * torch.randn_like(x)

    def enqueue(self, keys):
        self.queue.append(keys)  # cause: carried-state

    def training_step(self, batch, batch_idx):
        (x,) = batch
        queries, keys = self(self.augment(x)), self(self.augment(x))
        candidates = keys
        if self.global_step >= self.warmup_steps:
            candidates = torch.cat([keys, *self.queue])  # cause: carried-state
        logits = queries @ candidates.t() / self.temperature
        loss = F.cross_entropy(logits, torch.arange(len(x)))
        self.enqueue(keys)  # cause: carried-state
        self.log("train_loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05, momentum=0.9)


def main():
    torch.manual_seed(13)
    centres = 2 * torch.randn(10, 16)
    points = centres[torch.randint(10, (240,))] + torch.randn(240, 16)
    loader = DataLoader(TensorDataset(points), batch_size=24, shuffle=True)
    model = QueueContrast()
    trainer = L.Trainer(
        max_epochs=4,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, loader)
    print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")


if __name__ == "__main__":
    main()
