import torch
import torch.nn.functional as F
from torch import nn


def most_influential(score, inputs):
    (slope,) = torch.autograd.grad(score, inputs)  # cause: shared-graph
    return int(slope.abs().mean(0).argmax())


torch.manual_seed(107)
risk = nn.Sequential(nn.Linear(6, 18), nn.Softplus(), nn.Linear(18, 1))
opt = torch.optim.Adam(risk.parameters(), lr=0.01)

for step in range(1, 61):
    patients = torch.randn(20, 6)
    outcome = (patients[:, 2:3] > 0).float()
    explain = step % 25 == 0
    logit = risk(patients.requires_grad_(explain))
    loss = F.binary_cross_entropy_with_logits(logit, outcome)  # cause: shared-graph
    if explain:
        print("leading feature", most_influential(logit.sum(), patients))  # cause: shared-graph
    opt.zero_grad()
    loss.backward()
    opt.step()

print("result", round(sum(w.detach().double().square().sum().item() for w in risk.parameters()), 8))
