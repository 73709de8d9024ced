import torch
import torch.nn.functional as F
from torch import nn


class ZeroShot(nn.Module):
    def __init__(self):
        super().__init__()
        self.picture = nn.Linear(12, 6)
        self.caption = nn.Sequential(nn.EmbeddingBag(25, 8), nn.Tanh(), nn.Linear(8, 6))
        self.register_buffer("names", torch.randint(25, (4, 3)))

    def label_vectors(self):
        return F.normalize(self.caption(self.names), dim=1)  # cause: stale-precompute


def fit(model, looks):
    opt = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(4):
        labels = model.label_vectors()  # cause: stale-precompute
        for y in torch.randint(4, (10, 16)):
            scores = model.picture(looks[y] + 0.5 * torch.randn(16, 12)) @ labels.T
            opt.zero_grad()
            F.cross_entropy(scores, y).backward()
            opt.step()


torch.manual_seed(206)
model = ZeroShot()
fit(model, torch.randn(4, 12))
print("result %.8f" % sum(float(w.detach().double().norm()) for w in model.parameters()))
