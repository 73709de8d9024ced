import argparse

import torch
import torch.nn.functional as F
from transformers import get_linear_schedule_with_warmup

import reward_model


def preference_batch(size):
    return torch.randint(0, 30, (size, 8)), torch.randint(18, 48, (size, 8))


def pairwise_loss(model, chosen, rejected, centering):
    r_chosen, r_rejected = model(torch.cat([chosen, rejected])).chunk(2)
    ranking = -F.logsigmoid(r_chosen - r_rejected).mean()
    centre = (r_chosen + r_rejected).square().mean()
    loss = ranking.clone()
    if centering:
        loss += centering * centre
    return loss


def main():
    cli = argparse.ArgumentParser()
    cli.add_argument("--rank", type=int, default=4)
    cli.add_argument("--steps", type=int, default=20)
    cli.add_argument("--centering", type=float, default=0.01)
    args = cli.parse_args()
    torch.manual_seed(0)
    model = reward_model.build(args.rank)
    model.train()
    optimizer = torch.optim.AdamW(filter(lambda p: p.requires_grad, model.parameters()), lr=5e-3)
    schedule = get_linear_schedule_with_warmup(optimizer, 0, args.steps)
    for step in range(args.steps):
        loss = pairwise_loss(model, *preference_batch(8), args.centering)
        loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step % 5 == 0:
            print({"step": step, "loss": loss.item()})


if __name__ == "__main__":
    main()
