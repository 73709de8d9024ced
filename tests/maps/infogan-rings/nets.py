import torch
from torch import nn


def mlp(*sizes):
    layers = []
    for a, b in zip(sizes, sizes[1:]):
        layers += [nn.Linear(a, b), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers[:-1])


class Generator(nn.Module):
    def __init__(self, noise, modes):
        super().__init__()
        self.synth = mlp(noise + modes, 32, 32, 2)

    def forward(self, z, code):
        return self.synth(torch.cat((z, code), 1))


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.judge = mlp(2, 32, 32, 1)

    def forward(self, x):
        return self.judge(x).squeeze(1)


class Recognizer(nn.Module):
    def __init__(self, modes):
        super().__init__()
        self.code_net = mlp(2, 32, modes)

    def forward(self, x):
        return self.code_net(x)
