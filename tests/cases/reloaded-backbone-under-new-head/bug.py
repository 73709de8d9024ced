import io

import torch
import torch.nn.functional as F
from torch import nn


def backbone():
    return nn.Sequential(nn.Conv1d(2, 6, 3), nn.BatchNorm1d(6), nn.ReLU(), nn.AdaptiveAvgPool1d(2), nn.Flatten())


def released_weights():
    blob = io.BytesIO()
    torch.save(backbone().state_dict(), blob)
    blob.seek(0)
    return torch.load(blob)


torch.manual_seed(226)
extractor = backbone()  # cause: wasted-backward
extractor.load_state_dict(released_weights())
extractor.eval()  # cause: wasted-backward
head = nn.Linear(12, 2)
opt = torch.optim.Adam(head.parameters(), lr=0.03)

for step in range(50):
    faulty = torch.randint(2, (16,))
    vibration = torch.randn(16, 2, 20) * (1 + faulty[:, None, None])
    features = extractor(vibration)  # cause: wasted-backward
    loss = F.cross_entropy(head(features), faulty)  # cause: wasted-backward
    opt.zero_grad()
    loss.backward()
    opt.step()

print("result %.8f" % sum(float(w.detach().double().norm()) for w in head.parameters()))
