import argparse

import torch
import torch.nn.functional as F

from seq2seq import Seq2Seq

BOS = 0


def sample(args):
    src = torch.randint(1, args.vocab, (args.batch, args.length))
    tgt = src.flip(1)
    return src, F.pad(tgt[:, :-1], (1, 0), value=BOS), tgt


def accuracy(model, args):
    with torch.inference_mode():
        src, prev, tgt = sample(args)
        return (model(src, prev).argmax(-1) == tgt).float().mean().item()


def main():
    parser = argparse.ArgumentParser()
    for flag, default in dict(vocab=12, hidden=32, length=9, batch=24, updates=30, seed=2).items():
        parser.add_argument("--" + flag, type=int, default=default)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    model = Seq2Seq(args.vocab, args.hidden)
    optimizer = torch.optim.RMSprop(model.parameters(), lr=3e-3)
    for update in range(1, args.updates + 1):
        src, prev, tgt = sample(args)
        log_probs = model(src, prev).log_softmax(-1)
        nll = -log_probs.gather(-1, tgt[..., None]).mean()
        smooth = -log_probs.mean()
        optimizer.zero_grad()
        (0.9 * nll + 0.1 * smooth).backward()
        torch.nn.utils.clip_grad_value_(model.parameters(), 1.0)
        optimizer.step()
        if update % 10 == 0:
            print(update, nll.item(), accuracy(model, args))


if __name__ == "__main__":
    main()
