"""Chunk-wise training of a causal convolutional denoiser on long recordings."""
import argparse

import torch
import torch.nn.functional as F
from torch import nn


class StreamingConv(nn.Module):
    def __init__(self, c_in, c_out, kernel, dilation):
        super().__init__()
        self.conv = nn.Conv1d(c_in, c_out, kernel, dilation=dilation)
        self.context = (kernel - 1) * dilation
        self.tail = None

    def forward(self, x):
        if self.tail is None:
            self.tail = x.new_zeros(x.size(0), x.size(1), self.context)
        padded = torch.cat([self.tail, x], dim=-1)
        self.tail = padded[..., -self.context:].detach()
        return self.conv(padded)


class Denoiser(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.ModuleList(
            [StreamingConv(1, width, 3, 1), StreamingConv(width, width, 3, 2), StreamingConv(width, width, 3, 4)]
        )
        self.out = nn.Conv1d(width, 1, 1)

    def start_stream(self):
        for layer in self.layers:
            layer.tail = None

    def forward(self, wave):
        h = wave
        for layer in self.layers:
            h = F.gelu(layer(h))
        return wave - self.out(h)


def recordings(batch, length):
    t = torch.arange(length) / 16.0
    clean = torch.sin(t * (1 + 2 * torch.rand(batch, 1, 1)))
    return clean + 0.3 * torch.randn_like(clean), clean


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--streams", type=int, default=32)
    parser.add_argument("--chunk", type=int, default=48)
    parser.add_argument("--lr", type=float, default=3e-3)
    args = parser.parse_args()
    torch.manual_seed(11)
    model = Denoiser(12)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)

    for stream in range(args.streams):
        noisy, clean = recordings(6, 3 * args.chunk)
        model.start_stream()
        for x, y in zip(noisy.split(args.chunk, -1), clean.split(args.chunk, -1)):
            loss = F.l1_loss(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if stream % 8 == 7:
            print(f"stream {stream} l1 {loss.item():.4f}")
    print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")


if __name__ == "__main__":
    main()
