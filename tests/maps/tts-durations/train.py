import logging

import torch
from torch import nn

from acoustic import AcousticModel

log = logging.getLogger("tts")


class SpeechLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.l1, self.l2 = nn.L1Loss(), nn.MSELoss()

    def forward(self, prediction, batch):
        mel, frames, pitch = prediction
        return dict(
            loss_mel=self.l1(mel, batch["mel"]),
            loss_duration=self.l2(frames.float().log(), batch["frames"].float().log()),
            loss_pitch=self.l2(pitch, batch["pitch"]),
        )


def batches(n):
    voice, tone = torch.randn(20, 8), torch.randn(20)
    for _ in range(n):
        text = torch.randint(20, (8, 7))
        yield dict(text=text, frames=torch.full_like(text, 2), pitch=tone[text], mel=voice[text].repeat_interleave(2, 1))


def main():
    logging.basicConfig(level=logging.INFO)
    torch.manual_seed(4)
    model, criterion = AcousticModel(), SpeechLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02, betas=(0.9, 0.98))
    noam = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: min((s + 1) ** -0.5, (s + 1) * 10**-1.5))
    for step, batch in enumerate(batches(30)):
        loss_dict = criterion(model(batch["text"], batch["mel"].size(1)), batch)
        optimizer.zero_grad()
        sum(loss_dict.values()).backward()
        optimizer.step()
        noam.step()
        if step % 10 == 0:
            log.info("%d %s", step, " ".join(f"{k}={v.item():.3f}" for k, v in loss_dict.items()))


if __name__ == "__main__":
    main()
