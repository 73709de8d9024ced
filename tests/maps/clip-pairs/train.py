"""Two-tower audio/caption retrieval."""
import argparse
import math

import torch
import torch.nn.functional as F
from torch import nn


class TwoTower(nn.Module):
    def __init__(self, vocab, mels, dim):
        super().__init__()
        self.audio_tower = nn.Sequential(
            nn.Conv1d(mels, 24, 3), nn.GELU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(24, dim)
        )
        self.caption_tower = nn.Sequential(nn.EmbeddingBag(vocab, 24), nn.LayerNorm(24), nn.Linear(24, dim))
        self.logit_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))

    @property
    def scale(self):
        return self.logit_scale.data.clamp(max=math.log(100)).exp()

    def forward(self, audio, caption):
        a = F.normalize(self.audio_tower(audio), dim=-1)
        t = F.normalize(self.caption_tower(caption), dim=-1)
        return self.scale * a @ t.T


def symmetric_nce(logits):
    target = torch.arange(len(logits))
    audio_to_text = F.cross_entropy(logits, target)
    text_to_audio = F.cross_entropy(logits.T, target)
    return (audio_to_text + text_to_audio) / 2


def make_groups(model, args):
    groups = {}
    for name, p in model.named_parameters():
        key = name.split(".")[0]
        divisor = args.caption_lr_div if key == "caption_tower" else 1
        groups.setdefault(key, {"params": [], "lr_scale": 1 // divisor})["params"].append(p)
    return list(groups.values())


def adjust_learning_rate(optimizer, step, args):
    if step < args.warmup:
        lr = args.lr * (step + 1) / args.warmup
    else:
        lr = args.lr * 0.5 * (1 + math.cos(math.pi * (step - args.warmup) / (args.steps - args.warmup)))
    for group in optimizer.param_groups:
        group["lr"] = lr * group["lr_scale"]


def main(argv=None):
    p = argparse.ArgumentParser(description=__doc__)
    p.add_argument("--steps", type=int, default=40)
    p.add_argument("--warmup", type=int, default=4)
    p.add_argument("--lr", type=float, default=3e-3)
    p.add_argument("--caption-lr-div", type=int, default=10)
    args = p.parse_args(argv)
    torch.manual_seed(7)
    sounds = torch.randn(50, 10)
    model = TwoTower(50, 10, 16)
    optimizer = torch.optim.AdamW(make_groups(model, args), lr=args.lr, weight_decay=0.05)
    for step in range(args.steps):
        adjust_learning_rate(optimizer, step, args)
        caption = torch.randint(50, (32, 6))
        audio = sounds[caption].transpose(1, 2) + 0.1 * torch.randn(32, 10, 6)
        loss = symmetric_nce(model(audio, caption))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(step, round(loss.item(), 3), "scale", model.scale.item())


if __name__ == "__main__":
    main()
