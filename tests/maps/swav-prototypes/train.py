import argparse

import torch
import torch.nn.functional as F
from torch import nn


class LARS(torch.optim.Optimizer):
    def __init__(self, params, lr, momentum=0.9, eta=0.02):
        super().__init__(params, dict(lr=lr, momentum=momentum, eta=eta))

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is None:
                    continue
                update = p.grad
                if p.ndim > 1:
                    update = update * group["eta"] * p.norm() / (update.norm() + 1e-9)
                buf = self.state[p].setdefault("mu", torch.zeros_like(p))
                buf.mul_(group["momentum"]).add_(update)
                p.add_(buf, alpha=-group["lr"])


class SwAV(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(16, 32, bias=False), nn.BatchNorm1d(32), nn.ReLU())
        self.projection = nn.Linear(32, 8)
        self.prototypes = nn.Linear(8, 10, bias=False)
        self.online_probe = nn.Linear(32, 4)

    def forward(self, x):
        h = self.backbone(x)
        return self.prototypes(F.normalize(self.projection(h))), self.online_probe(h.detach())


@torch.no_grad()
def sinkhorn(scores, eps=0.05, iters=3):
    q = torch.exp(scores / eps)
    for _ in range(iters):
        q /= q.sum(0, keepdim=True)
        q /= q.sum(1, keepdim=True)
    return q


def augment(x):
    return F.dropout(x, 0.2) + 0.2 * torch.randn_like(x)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", default=30, type=int)
    parser.add_argument("--temperature", default=0.1, type=float)
    args = parser.parse_args()
    torch.manual_seed(31)
    centres, model = torch.randn(4, 16), SwAV()
    optimizer = LARS(model.parameters(), lr=0.1)
    for step in range(args.steps):
        y = torch.randint(4, (48,))
        x = centres[y] + 0.5 * torch.randn(48, 16)
        model.prototypes.weight.data.copy_(F.normalize(model.prototypes.weight.data))
        (s1, logits), (s2, _) = model(augment(x)), model(augment(x))
        swap_12 = F.cross_entropy(s1 / args.temperature, sinkhorn(s2))
        swap_21 = F.cross_entropy(s2 / args.temperature, sinkhorn(s1))
        probe = F.cross_entropy(logits, y)
        loss = 0.5 * swap_12 + 0.5 * swap_21 + probe
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(step, loss.item(), (logits.argmax(1) == y).float().mean().item())


if __name__ == "__main__":
    main()
