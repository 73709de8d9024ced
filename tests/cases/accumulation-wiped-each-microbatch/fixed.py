import torch
import torch.nn.functional as F
from torch import nn

EVERY = 4


def batches(count):
    for _ in range(count):
        tokens = torch.randint(16, (4, 5))
        yield tokens, tokens[:, 0] % 3


def main():
    torch.manual_seed(128)
    net = nn.Sequential(nn.Embedding(16, 6), nn.Flatten(), nn.Linear(30, 3))
    opt = torch.optim.AdamW(net.parameters(), lr=0.02)
    for n, (tokens, topic) in enumerate(batches(32 * EVERY), start=1):
        (F.cross_entropy(net(tokens), topic) / EVERY).backward()
        if n % EVERY == 0:
            opt.step()
            opt.zero_grad()
    print("result", round(sum(w.detach().double().square().sum().item() for w in net.parameters()), 8))


if __name__ == "__main__":
    main()
