import lightning as L
import torch
import torch.nn.functional as F
from torch import nn


class SceneModel(L.LightningModule):
    def __init__(self, width=12, classes=4, tasks=("segmentation", "depth", "normals"), ramp_epochs=5, lr=2e-3):
        super().__init__()
        self.save_hyperparameters()
        self.trunk = nn.Sequential(nn.Conv2d(3, width, 3, padding=1), nn.GroupNorm(3, width), nn.SiLU())
        self.heads = nn.ModuleDict()
        self.heads["segmentation"] = nn.Conv2d(width, classes, 1)
        self.heads["depth"] = nn.Conv2d(width, 1, 1)
        self.heads["normals"] = nn.Conv2d(width, 3, 1)
        self.heads["edges"] = nn.Conv2d(width, 1, 3, padding=1)

    def forward(self, image):
        features = self.trunk(image)
        return {task: self.heads[task](features) for task in self.hparams.tasks}

    def task_losses(self, batch):
        pred = self(batch["image"])
        return {
            "segmentation": F.cross_entropy(pred["segmentation"], batch["mask"]),
            "depth": F.smooth_l1_loss(pred["depth"], batch["depth"]),
            "normals": 1 - F.cosine_similarity(pred["normals"], batch["normals"]).mean(),
        }

    def training_step(self, batch, batch_idx):
        parts = self.task_losses(batch)
        weights = {"segmentation": 1.0, "depth": min(1.0, self.current_epoch // self.hparams.ramp_epochs), "normals": 0.5}
        loss = 0
        for task, value in parts.items():
            loss = loss + weights[task] * value
        self.log_dict({f"train/{k}": v for k, v in parts.items()})
        return loss

    def validation_step(self, batch, batch_idx):
        self.log_dict({f"val/{k}": v for k, v in self.task_losses(batch).items()}, batch_size=len(batch["image"]))

    def configure_optimizers(self):
        opt = torch.optim.Adam(self.parameters(), lr=self.hparams.lr)
        return [opt], [torch.optim.lr_scheduler.ExponentialLR(opt, 0.9)]
