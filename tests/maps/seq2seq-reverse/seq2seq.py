import torch
import torch.nn as nn


def repackage(h):
    if isinstance(h, torch.Tensor):
        return h.detach()
    return tuple(repackage(v) for v in h)


class Encoder(nn.Module):
    def __init__(self, vocab, hidden):
        super().__init__()
        self.source_embedding = nn.Embedding(vocab, hidden)
        self.reader = nn.LSTMCell(hidden, hidden)

    def forward(self, src):
        state = (torch.zeros(len(src), self.reader.hidden_size),) * 2
        for token in src.unbind(1):
            state = self.reader(self.source_embedding(token), repackage(state))
        return state


class Decoder(nn.Module):
    def __init__(self, vocab, hidden):
        super().__init__()
        self.target_embedding = nn.Embedding(vocab, hidden)
        self.writer = nn.GRU(hidden, hidden, batch_first=True)
        self.out = nn.Linear(hidden, vocab)

    def forward(self, prev, h):
        states, _ = self.writer(self.target_embedding(prev), h.unsqueeze(0))
        return self.out(states)


class Seq2Seq(nn.Module):
    def __init__(self, vocab, hidden):
        super().__init__()
        self.encoder = Encoder(vocab, hidden)
        self.bridge = nn.Linear(hidden, hidden)
        self.decoder = Decoder(vocab, hidden)

    def init_decoder(self, h):
        if h.size(-1) != self.decoder.writer.hidden_size:
            h = self.bridge(h)
        return torch.tanh(h)

    def forward(self, src, prev):
        h, _ = self.encoder(src)
        return self.decoder(prev, self.init_decoder(h))
