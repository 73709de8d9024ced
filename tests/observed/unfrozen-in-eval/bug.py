import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
backbone = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.ReLU()))
backbone.requires_grad_(False).eval()  # eval keeps the BatchNorm statistics
head = nn.Linear(16, 2)
opt = torch.optim.AdamW(head.parameters(), 1e-3)  # cause: untrained-parameter
for epoch in range(3):
    if epoch == 1:
        backbone[3].requires_grad_(True)  # gradual unfreezing
    for step in range(20):
        x = torch.randn(16, 8)
        loss = F.cross_entropy(head(backbone(x)), (x[:, 0] > 0).long())
        opt.zero_grad()
        loss.backward()
        opt.step()
