import torch
from torch import nn

from losses import batch_hard_triplet


class ReID(nn.Module):
    def __init__(self, n_ids):
        super().__init__()
        self.embedder = nn.Sequential(nn.Linear(20, 40), nn.ReLU(), nn.Linear(40, 12))
        self.id_probe = nn.Linear(12, n_ids)

    def forward(self, x):
        e = self.embedder(x)
        return e, self.id_probe(e)


class Engine:
    def __init__(self, model, amp=True):
        self.model, self.amp = model, amp
        self.opt_embed = torch.optim.Adam(model.embedder.parameters(), lr=1e-3)
        self.opt_probe = torch.optim.SGD(model.id_probe.parameters(), lr=0.05)
        self.scaler = torch.amp.GradScaler("cpu", enabled=amp)
        self.xent = nn.CrossEntropyLoss(label_smoothing=0.1)

    def step(self, x, ids):
        self.model.zero_grad()
        with torch.autocast("cpu", dtype=torch.bfloat16, enabled=self.amp):
            e, logits = self.model(x)
            triplet = batch_hard_triplet(e, ids)
            identity = self.xent(logits, ids)
            loss = triplet + identity
        self.scaler.scale(loss).backward()
        self.scaler.step(self.opt_embed)
        self.scaler.step(self.opt_probe)
        self.scaler.update()
        return loss.item()


def main():
    torch.manual_seed(21)
    people = torch.randn(10, 20)
    engine = Engine(ReID(len(people)))
    for it in range(25):
        ids = torch.randperm(10)[:6].repeat_interleave(4)
        value = engine.step(people[ids] + 0.8 * torch.randn(24, 20), ids)
        if it % 5 == 0:
            print(f"it {it:02d}  loss {value:.3f}")


if __name__ == "__main__":
    main()
