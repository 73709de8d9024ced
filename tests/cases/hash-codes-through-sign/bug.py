import torch
from torch import nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset


class DeepHash(nn.Module):
    def __init__(self, bits=16, classes=4):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, bits), nn.Tanh())
        self.classifier = nn.Linear(bits, classes)

    def forward(self, x):
        relaxed = self.encoder(x)
        code = torch.sign(relaxed)  # cause: zero-gradient
        return self.classifier(code)


torch.manual_seed(10)
photos = torch.randn(320, 20)
loader = DataLoader(TensorDataset(photos, photos[:, :4].argmax(dim=1)), batch_size=32, shuffle=True)
model = DeepHash()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4)

for epoch in range(12):
    for x, y in loader:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()

print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")
