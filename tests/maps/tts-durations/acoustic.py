from collections import OrderedDict

import torch
from torch import nn


def length_regulate(h, frames, total):
    ends = frames.cumsum(1)
    index = (torch.arange(total)[None, :, None] >= ends[:, None, :]).sum(-1).clamp(max=h.size(1) - 1)
    return h.gather(1, index[..., None].expand(-1, -1, h.size(-1)))


def predictor(width):
    return nn.Sequential(OrderedDict(hidden=nn.Linear(width, width), act=nn.ReLU(), out=nn.Linear(width, 1), flat=nn.Flatten(1)))


class AcousticModel(nn.Module):
    def __init__(self, phones=20, width=16, mels=8):
        super().__init__()
        self.phones = nn.Embedding(phones, width)
        self.context = nn.TransformerEncoderLayer(width, 2, 32, dropout=0.1, batch_first=True)
        self.duration_predictor = predictor(width)
        self.pitch_predictor = predictor(width)
        self.register_buffer("pitch_bins", torch.linspace(-2, 2, 15))
        self.pitch_embedding = nn.Embedding(16, width)
        self.to_mel = nn.Linear(width, mels)

    def forward(self, text, total):
        h = self.context(self.phones(text))
        log_duration = self.duration_predictor(h)
        frames = log_duration.exp().round().long()
        frames = frames.clamp(min=1)
        pitch = self.pitch_predictor(h)
        h = h + self.pitch_embedding(torch.bucketize(pitch, self.pitch_bins))
        return self.to_mel(length_regulate(h, frames, total)), frames, pitch
