import lightning as L
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset

from system import SceneModel


class Scenes(Dataset):
    def __init__(self, n):
        self.images = torch.randn(n, 3, 10, 10)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, i):
        im = self.images[i]
        mask = (im[0] > 0).long() + 2 * (im[1] > 0).long()
        return {"image": im, "mask": mask, "depth": im.norm(dim=0, keepdim=True), "normals": F.normalize(im, dim=0)}


def main():
    L.seed_everything(5)
    trainer = L.Trainer(
        max_epochs=3, accelerator="cpu", gradient_clip_val=1.0, logger=False,
        enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False,
    )
    trainer.fit(SceneModel(), DataLoader(Scenes(80), 8, shuffle=True), DataLoader(Scenes(16), 8))
    print(trainer.callback_metrics)


if __name__ == "__main__":
    main()
