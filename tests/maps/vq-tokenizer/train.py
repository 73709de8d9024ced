import torch
import torch.nn as nn
import torch.nn.functional as F

from quantize import VectorQuantizer

CONFIG = {
    "steps": 30,
    "batch": 16,
    "lr": 2e-3,
    "weights": {"pixel": 1.0, "embedding": 1.0, "commitment": 0.25},
}


class Tokenizer(nn.Module):
    def __init__(self, ch=12, dim=6):
        super().__init__()
        self.analysis = nn.Sequential(nn.Conv2d(1, ch, 4, 2, 1), nn.GELU(), nn.Conv2d(ch, dim, 4, 2, 1))
        self.vq = VectorQuantizer(24, dim)
        self.synthesis = nn.Sequential(
            nn.ConvTranspose2d(dim, ch, 4, 2, 1), nn.GELU(), nn.ConvTranspose2d(ch, 1, 4, 2, 1)
        )

    def forward(self, images):
        q = self.vq(self.analysis(images))
        return self.synthesis(q.values), q


def blobs(batch):
    while True:
        yield F.interpolate(torch.randn(batch, 1, 4, 4), size=16, mode="bilinear")


def run(cfg):
    torch.manual_seed(3)
    net = Tokenizer()
    optim = torch.optim.AdamW(net.parameters(), cfg["lr"])
    sched = torch.optim.lr_scheduler.CosineAnnealingLR(optim, cfg["steps"])
    for it, images in zip(range(cfg["steps"]), blobs(cfg["batch"])):
        rec, q = net(images)
        losses = {"pixel": F.l1_loss(rec, images), **q.losses}
        total = sum(cfg["weights"][k] * v for k, v in losses.items())
        total.backward()
        optim.step()
        sched.step()
        optim.zero_grad(set_to_none=True)
        if it % 10 == 0:
            print(it, {k: round(v.item(), 4) for k, v in losses.items()}, "used", q.codes.unique().numel())


if __name__ == "__main__":
    run(CONFIG)
