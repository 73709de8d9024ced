import torch
import torch.nn.functional as F
from torch import nn

WAYS, SHOTS, QUERIES = 4, 2, 3


class ProtoNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(1, 6, 3), nn.ReLU(), nn.Flatten(), nn.Linear(96, 12, bias=False))

    def forward(self, episode):
        z = self.encoder(episode)
        support, query = z[:WAYS * SHOTS], z[WAYS * SHOTS:]
        prototypes = support.view(SHOTS, WAYS, -1).mean(0)
        return -(query[:, None] - prototypes[None]).square().sum(-1)


torch.manual_seed(66)
glyphs = torch.randn(30, 1, 6, 6)
model = ProtoNet()
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for episode in range(50):
    classes = torch.randperm(30)[:WAYS].repeat(SHOTS + QUERIES)
    images = glyphs[classes] + 0.8 * torch.randn(len(classes), 1, 6, 6)
    loss = F.cross_entropy(model(images), torch.arange(WAYS).repeat(QUERIES))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
