import torch

MAX_STRETCH = 3.0


def decode(offsets, anchor):
    shift, log_stretch = offsets[:, :2], offsets[:, 2:]
    stretch = torch.exp(log_stretch)
    stretch.clamp_(max=MAX_STRETCH)  # cause: inplace-write
    return torch.cat([shift * anchor, stretch * anchor], dim=1)
