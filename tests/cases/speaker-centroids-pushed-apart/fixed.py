import torch
import torch.nn.functional as F
from torch import nn

SPEAKERS, MOMENTUM = 4, 0.7


class CentroidLoss(nn.Module):
    """Pushes the smoothed centroids of different speakers apart."""

    def __init__(self, dim):
        super().__init__()
        self.centroids = {s: torch.zeros(dim) for s in range(SPEAKERS)}

    def forward(self, voice, speaker):
        for s in range(SPEAKERS):
            mean = voice[speaker == s].mean(0)
            self.centroids[s] = MOMENTUM * self.centroids[s].detach() + (1 - MOMENTUM) * mean
        table = F.normalize(torch.stack(list(self.centroids.values())), dim=1)
        return (table @ table.T).triu(1).exp().mean()


def main():
    torch.manual_seed(301)
    timbre = torch.randn(SPEAKERS, 12)
    encoder = nn.Sequential(nn.Linear(12, 24), nn.Tanh(), nn.Linear(24, 8))
    classifier = nn.Linear(8, SPEAKERS)
    spread = CentroidLoss(8)
    params = [*encoder.parameters(), *classifier.parameters()]
    optimizer = torch.optim.SGD(params, lr=0.05, momentum=0.9)
    speaker = torch.arange(SPEAKERS).repeat(6)
    for step in range(48):
        voice = encoder(timbre[speaker] + torch.randn(len(speaker), 12))
        loss = F.cross_entropy(classifier(voice), speaker) + 2.0 * spread(voice, speaker)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    checksum = sum(p.detach().double().abs().sum().item() for p in params)
    print(f"result {checksum:.8f}")


if __name__ == "__main__":
    main()
