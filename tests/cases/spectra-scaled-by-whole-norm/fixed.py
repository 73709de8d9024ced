import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


class CosineClassifier(nn.Module):
    def __init__(self, bands, classes, scale=12.0):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(bands, 32), nn.ReLU(), nn.Linear(32, 12))
        self.centres = nn.Parameter(torch.randn(classes, 12))
        self.scale = scale

    def embed(self, spectra):
        """One unit vector for each spectrum."""
        z = self.backbone(spectra)
        return z / z.norm(dim=1, keepdim=True).clamp_min(1e-8)

    def forward(self, spectra):
        return self.scale * F.linear(self.embed(spectra), F.normalize(self.centres, dim=1))


def main():
    torch.manual_seed(54)
    rng = np.random.default_rng(54)
    minerals = rng.integers(6, size=144)
    spectra = (rng.normal(size=(6, 20))[minerals] + rng.normal(size=(144, 20))).astype(np.float32)
    loader = DataLoader(list(zip(spectra, minerals)), batch_size=12, shuffle=True)
    model = CosineClassifier(20, 6)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    for epoch in range(4):
        for x, y in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
    print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))


if __name__ == "__main__":
    main()
