import math

import torch
import torch.nn as nn

BPTT, BATCH, VOCAB, HIDDEN = 14, 10, 25, 24


class RNNModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, HIDDEN)
        self.cell = nn.GRUCell(HIDDEN, HIDDEN)
        self.drop = nn.Dropout(0.1)
        self.readout = nn.Linear(HIDDEN, VOCAB)

    def forward(self, tokens, h):
        outputs = []
        for x in self.drop(self.embed(tokens)):
            h = self.cell(x, h)
            outputs.append(h)
        outputs = torch.stack(outputs)
        return self.readout(self.drop(outputs)), outputs, h


def batchify(stream):
    return stream[: len(stream) // BATCH * BATCH].view(BATCH, -1).t().contiguous()


def train_epoch(model, data, lr, alpha=0.2, beta=0.1):
    h, seen = torch.zeros(BATCH, HIDDEN), []
    for i in range(0, len(data) - BPTT, BPTT):
        h = h.detach()
        model.zero_grad()
        logits, states, h = model(data[i : i + BPTT], h)
        raw_loss = nn.functional.cross_entropy(logits.view(-1, VOCAB), data[i + 1 : i + 1 + BPTT].reshape(-1))
        activation_reg = states.pow(2).mean()
        temporal_reg = (states[1:] - states[:-1]).pow(2).mean()
        loss = raw_loss + alpha * activation_reg
        loss = loss + beta * temporal_reg
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        for p in model.parameters():
            p.data.add_(p.grad, alpha=-lr)
        seen.append(raw_loss.item())
    return math.exp(sum(seen) / len(seen))


if __name__ == "__main__":
    torch.manual_seed(1111)
    data = batchify(torch.randint(1, 3, (1800,)).cumsum(0) % VOCAB)
    model = RNNModel()
    for epoch in range(3):
        print(f"| epoch {epoch} | ppl {train_epoch(model, data, lr=4.0 / (1 + epoch)):.2f}")
